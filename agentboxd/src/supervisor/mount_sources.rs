//! At each start of a container its engine looks the mounts' sources up again, and follows symlinks.
//! Another sandbox may have put one there, so a later start must have the mounts of the first.

use std::collections::BTreeMap;

use agentbox_api::host::Mount;
use anyhow::{Context, Result, bail};

use crate::{
    host::{mounts::MountTable, process::Process},
    sandbox::Sandbox,
    store::record::FirstMounts,
};

/// For a process at the gate, before the daemon has mounted anything for this start.
pub fn check(sandbox: &Sandbox, process: Process) -> Result<()> {
    let mut record = sandbox.record.lock();
    let start = record.container.as_ref().map(|container| container.workload);
    let is_new = |start: &Process| record.mounts.as_ref().is_none_or(|it| it.checked != *start);
    let Some(start) = start.filter(is_new) else { return Ok(()) };

    let table = MountTable::parse(&process.read("mountinfo")?);
    let host = Process::find(1).and_then(|init| init.read("mountinfo"));
    let host = MountTable::parse(&host.context("cannot read the host's mounts")?);
    let now = BTreeMap::from_iter(table.of_host(&host).map(|it| (describe(it), &it.point)));
    let first = record.mounts.as_ref().map(|first| first.sources.clone());
    let sources = first.unwrap_or_else(|| now.keys().cloned().collect());
    // What the host has mounted or unmounted below a shared folder is only new or only gone.
    let new = now.iter().find(|(source, _)| !sources.contains(*source));
    if let Some((_, point)) = new.filter(|_| sources.iter().any(|it| !now.contains_key(it))) {
        bail!(
            "the source of its mount at {point:?} is not the one that it first started with; \
             check that no other sandbox has put a link there, and start a new run"
        );
    }
    record.try_update(|record| record.mounts = Some(FirstMounts { sources, checked: start }))
}

fn describe(Mount { device, root, point, is_writable, .. }: &Mount) -> String {
    let (root, point) = (root.as_os_str().as_encoded_bytes(), point.as_os_str().as_encoded_bytes());
    // The kernel adds this to a file that has been replaced since, as the init is by an upgrade.
    let root = root.strip_suffix(b"//deleted").unwrap_or(root);
    format!("{device} \"{}\" \"{}\" {is_writable}", root.escape_ascii(), point.escape_ascii())
}
