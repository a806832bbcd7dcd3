//! The parts of an OCI bundle's `config.json` that the hook and the runtime read or change.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::read_json;

pub const FILE: &str = "config.json";
/// Engines grant it by default, and what a packet socket sends bypasses the firewall.
pub const RAW_SOCKETS: &str = "CAP_NET_RAW";

#[derive(Deserialize)]
pub struct Spec {
    pub root: Root,
    #[serde(default)]
    pub mounts: Vec<Mount>,
    #[serde(default)]
    pub annotations: HashMap<String, String>,
    #[serde(default)]
    process: Value,
    #[serde(default)]
    linux: Value,
}

#[derive(Deserialize)]
pub struct Root {
    pub path: PathBuf,
}

#[derive(Deserialize)]
pub struct Mount {
    pub destination: String,
    #[serde(default)]
    pub source: PathBuf,
}

impl Spec {
    pub fn read(bundle: &Path) -> Result<Self> {
        let mut spec: Self = read_json(&bundle.join(FILE))?;
        spec.root.path = bundle.join(&spec.root.path);
        Ok(spec)
    }

    /// A path from the root of the hierarchy, or with systemd's driver `SLICE:PREFIX:NAME`.
    pub fn cgroup(&self) -> &str {
        self.linux["cgroupsPath"].as_str().unwrap_or_default()
    }

    pub fn has_terminal(&self) -> bool {
        self.process["terminal"] == true
    }

    pub fn source_of(&self, destination: &str) -> Option<&Path> {
        self.mounts.iter().rfind(|it| it.destination == destination).map(|it| &*it.source)
    }

    /// The union of the process's capability sets: all that the workload could acquire.
    pub fn capabilities(&self) -> Option<Vec<String>> {
        let sets = self.process.get("capabilities")?.as_object()?;
        let names = sets.values().filter_map(Value::as_array).flatten();
        Some(names.filter_map(Value::as_str).map(str::to_owned).collect())
    }
}

/// Adds a bind mount to the whole of a spec, over those that it has.
pub fn add_read_only_mount(spec: &mut Value, source: &str, destination: &str, more: &[&str]) {
    let options = [&["bind", "ro", "nosuid", "nodev"], more].concat();
    let mount =
        json!({"destination": destination, "type": "bind", "source": source, "options": options});
    let mounts = spec["mounts"].as_array().into_iter().flatten().cloned();
    spec["mounts"] = mounts.chain([mount]).collect();
}

/// Takes a capability from the process that is described at `pointer` in a JSON file.
pub fn drop_capability(file: &Path, pointer: &str, capability: &str) -> Result<()> {
    edit(file, |document| {
        let sets = document.pointer_mut(&format!("{pointer}/capabilities"));
        let sets =
            sets.and_then(Value::as_object_mut).into_iter().flat_map(|sets| sets.values_mut());
        sets.filter_map(Value::as_array_mut).for_each(|set| set.retain(|name| name != capability));
    })
}

/// Changes a JSON file, and keeps all that `change` does not know.
pub fn edit(file: &Path, change: impl FnOnce(&mut Value)) -> Result<()> {
    let mut document: Value = read_json(file)?;
    change(&mut document);
    fs::write(file, document.to_string())
        .with_context(|| format!("cannot write {}", file.display()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn dropping_a_capability_changes_nothing_else() {
        let spec = |names: &[&str]| {
            let process = json!({ "capabilities": { "bounding": names, "effective": names } });
            json!({ "root": { "path": "rootfs" }, "process": process, "limit": u64::MAX })
        };
        let bundle = tempfile::tempdir().unwrap();
        let file = bundle.path().join(FILE);
        fs::write(&file, spec(&["CAP_KILL", "CAP_NET_RAW"]).to_string()).unwrap();
        drop_capability(&file, "/process", "CAP_NET_RAW").unwrap();
        assert_eq!(read_json::<Value>(&file).unwrap(), spec(&["CAP_KILL"]));
        assert_eq!(Spec::read(bundle.path()).unwrap().root.path, bundle.path().join("rootfs"));
    }
}
