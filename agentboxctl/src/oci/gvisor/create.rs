//! The runtime's verbs that make and remove a container under gVisor.

use std::{fs, panic, path::Path, thread};

use agentbox_api::{
    gvisor::{Network, OFFLINE_LABEL, OWNER_LABEL},
    paths::{RUN_DIR, STATE_DIR},
};
use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{cgroup, monitor, mounts, network, note::Note, release::Release};
use crate::oci::{
    docker::Folder,
    label_unknown, read_json,
    runc::RuncCall,
    spec::{self, Spec},
};

/// A container that is neither a sandbox's nor labelled gets runsc as it is.
pub async fn create(call: &RuncCall, id: &str, network: Option<Network>) -> Result<()> {
    Note::remove(id);
    let bundle = std::path::absolute(call.option("bundle").unwrap_or(Path::new(".")))?;
    let spec = Spec::read(&bundle)?;
    let folder = Folder::find(id, &spec).with_context(label_unknown)?;
    let (labels, is_sandbox) = (folder.labels()?, cgroup::is_sandboxes(spec.cgroup()));
    if !is_sandbox && folder.labelled()?.is_none() {
        let flags = Vec::from_iter(labels.contains_key(OFFLINE_LABEL).then_some("--network=none"));
        return Err(call.with_flags(&flags).exec());
    }

    // Root's files are root's already.
    let owner =
        labels.get(OWNER_LABEL).filter(|it| is_sandbox && !it.is_empty() && !it.starts_with("0:"));
    // Side by side, since the kernel pauses for a change of cgroup.
    let (release, cgroup) = thread::scope(|scope| {
        let joined = scope.spawn(|| cgroup::join_unified(spec.cgroup()));
        (Release::of(call), joined.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    });
    let release = release?;
    let note = Note {
        pid_file: call.option("pid-file").context("the engine gave no --pid-file")?.into(),
        network: network::choose(network, release.date)?,
        has_directfs: release.has_directfs,
        is_sandbox,
        is_remapped: owner.is_some(),
        stderr: fs::read_link("/proc/self/fd/2").ok().filter(|_| !spec.has_terminal()),
        resolv_conf: spec.source_of("/etc/resolv.conf").map(Into::into),
        hosts: spec
            .source_of("/etc/hosts")
            .filter(|it| it.iter().any(|it| it == id))
            .map(Into::into),
        cgroup: cgroup?,
        bundle,
    };
    note.save(id)?;

    let file = note.bundle.join(spec::FILE);
    let mut document: Value = read_json(&file)?;
    if let Some(list) = document["mounts"].as_array_mut().filter(|_| is_sandbox) {
        let is_ours = |path: &Path| [RUN_DIR, STATE_DIR].iter().any(|it| path.starts_with(it));
        let is_shared = |path: &Path| !is_ours(path) && !folder.is_engines(path);
        mounts::restrict(list, owner.map(String::as_str), &note.bundle, is_shared)?;
    }
    let plan = (note.network == Network::Netstack).then(|| monitor::plan(&mut document, &note));
    let plan = plan.transpose()?;
    fs::write(&file, document.to_string()).with_context(|| format!("cannot write {file:?}"))?;
    match plan {
        Some(plan) => monitor::launch(&note.configure(call), id, &note, plan).await,
        None => Err(note.configure(call).exec()),
    }
}

/// For the verbs that create and start in one step. Under runc a sandbox's hooks would still hold.
pub fn run_at_once(call: &RuncCall, verb: &str) -> Result<()> {
    let spec = Spec::read(call.option("bundle").unwrap_or(Path::new(".")))?;
    let is_sandbox = cgroup::is_sandboxes(spec.cgroup());
    ensure!(!is_sandbox, "`runsc {verb}` leaves no moment to arm the sandbox; start it afresh");
    Err(call.exec())
}

pub fn delete(call: &RuncCall, id: &str) -> Result<()> {
    let Ok(Some(note)) = Note::load(id) else { return Err(call.exec()) };
    call.finish()?;
    // The daemon removes a sandbox's in any case.
    let _ = note.cgroup.map(fs::remove_dir);
    Note::remove(id);
    Ok(())
}
