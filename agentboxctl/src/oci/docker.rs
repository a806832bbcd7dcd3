//! What Docker has on disk about a container.
//!
//! Its API is of no use to a runtime: it locks a container while starting it, and does not yet
//! listen while it restarts containers after a boot.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{PolicyLabel, read_json, spec::Spec};

const RECORD: &str = "config.v2.json";
const NAME_FILES: [&str; 3] = ["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];

/// The container's folder below Docker's data root.
pub struct Folder(PathBuf);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Record {
    name: String,
    config: Config,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    labels: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HostConfig {
    cap_add: Option<Vec<String>>,
    privileged: bool,
}

impl Folder {
    pub fn find(id: &str, spec: &Spec) -> Result<Self> {
        let folders = data_roots(spec).map(|root| root.join("containers").join(id));
        let found = folders.into_iter().find(|folder| folder.join(RECORD).exists());
        found
            .map(Self)
            .with_context(|| format!("found no {RECORD}: this runtime is for Docker only"))
    }

    pub fn labelled(&self) -> Result<Option<PolicyLabel>> {
        let Record { name, config } = read_json(&self.0.join(RECORD))?;
        Ok(PolicyLabel::find(&config.labels.unwrap_or_default(), Some(name)))
    }

    pub fn labels(&self) -> Result<HashMap<String, String>> {
        Ok(read_json::<Record>(&self.0.join(RECORD))?.config.labels.unwrap_or_default())
    }

    /// Whether a file is the engine's own, and not one that a user shares. A data root such as
    /// `/data` may hold both.
    pub fn is_engines(&self, path: &Path) -> bool {
        let volumes = self.0.ancestors().nth(2).map(|data_root| data_root.join("volumes"));
        let is_volume = path.ends_with("_data") && path.ancestors().nth(2) == volumes.as_deref();
        path.starts_with(&self.0) || is_volume
    }

    /// Whether the user asked for the capability, as opposed to getting it by default.
    pub fn adds(&self, capability: &str) -> Result<bool> {
        let host: HostConfig = read_json(&self.0.join("hostconfig.json"))?;
        let mut added = host.cap_add.iter().flatten().map(|name| name.to_uppercase());
        let grants = |name: String| {
            name == "ALL" || [format!("CAP_{name}"), name].contains(&capability.into())
        };
        Ok(host.privileged || added.any(grants))
    }
}

/// Where the data root may be. None is a folder in which the workload could forge a record.
fn data_roots(spec: &Spec) -> impl Iterator<Item = &Path> {
    let name_files = spec.mounts.iter().filter(|it| NAME_FILES.contains(&it.destination.as_str()));
    // The folder is another container's if the two share a network.
    let by_mounts = name_files.filter_map(|mount| {
        let folder = mount.source.parent()?;
        let containers = folder.parent().filter(|it| it.ends_with("containers"))?;
        containers.parent().filter(|_| folder.file_name().is_some_and(|id| id.len() == 64))
    });
    spec.root.path.ancestors().skip(1).chain(by_mounts)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_data_root_is_never_taken_from_a_mount_of_the_users() {
        let id = "a".repeat(64);
        let spec = json!({ "root": { "path": "/bundle/rootfs" }, "mounts": [
            { "destination": "/etc/hosts", "source": "/project/containers/agent/hosts" },
            { "destination": "/work", "source": format!("/project/containers/{id}/work") },
            { "destination": "/etc/hostname", "source": format!("/data/containers/{id}/hostname") },
        ]});
        let spec = serde_json::from_value(spec).unwrap();
        assert_eq!(Vec::from_iter(data_roots(&spec)), ["/bundle", "/", "/data"].map(Path::new));
    }
}
