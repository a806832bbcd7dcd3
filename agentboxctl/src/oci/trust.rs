//! Has a labelled container trust its sandbox's CA.

use std::path::Path;

use agentbox_api::{
    paths::{SANDBOX_DIR, STAGED_DIR},
    trust::Trust,
};
use anyhow::Result;
use serde_json::Value;

use super::spec::{self, Spec};

/// Carries [`Trust::replaced_files`], a line each, from the container's creation to its start.
const REPLACED_FILES: &str = "agentbox.trusted-files";

/// Mounts the daemon's staged `view`, and sets the variables that name the files in it.
pub fn add_to_bundle(bundle: &Path, view: &str) -> Result<()> {
    spec::edit(&bundle.join(spec::FILE), |spec| {
        add_view(spec, view);
        add_to_spec(spec);
    })
}

pub fn add_view(spec: &mut Value, view: &str) {
    spec::add_read_only_mount(spec, view, SANDBOX_DIR, &["noexec"]);
}

pub fn add_to_spec(spec: &mut Value) {
    spec["annotations"][REPLACED_FILES] = set_variables(&mut spec["process"]).join("\n").into();
}

/// For the file that describes a process of `exec`.
pub fn add_to_process(file: &Path) -> Result<()> {
    spec::edit(file, |process| drop(set_variables(process)))
}

/// The staged folder that the container has mounted.
pub fn view(spec: &Spec) -> Option<String> {
    let mount = spec.mounts.iter().find(|it| it.source.parent() == Some(STAGED_DIR.as_ref()))?;
    Some(mount.source.display().to_string())
}

pub fn replaced_files(spec: &Spec) -> Option<Vec<String>> {
    Some(spec.annotations.get(REPLACED_FILES)?.lines().map(Into::into).collect())
}

/// Returns the files that the variables named before.
fn set_variables(process: &mut Value) -> Vec<String> {
    let given = process["env"].as_array().into_iter().flatten();
    let given = Vec::from_iter(given.filter_map(|entry| entry.as_str()?.split_once('=')));
    let find = |name: &str| given.iter().rfind(|it| it.0 == name).map(|it| it.1.to_owned());
    let Trust { variables, replaced_files } = Trust::new(find);
    let kept = given.iter().filter(|(name, _)| variables.iter().all(|it| it.0 != *name));
    let all = kept.copied().chain(variables.iter().map(|(name, value)| (*name, value.as_str())));
    process["env"] = all.map(|(name, value)| format!("{name}={value}")).collect();
    replaced_files
}
