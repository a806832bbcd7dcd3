//! At each start of a container its engine looks the mounts' sources up again, and follows symlinks.
//! Another sandbox may have put one there, so a later start must have the mounts of the first.

use agentbox_api::host::Mount;
use anyhow::{Result, bail};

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
    let mut mounts = table.of_host(&MountTable::read(1));
    let sources = match &record.mounts {
        None => mounts.map(describe).collect(),
        Some(first) => match mounts.find(|mount| !first.sources.contains(&describe(mount))) {
            None => first.sources.clone(),
            Some(Mount { point, .. }) => bail!(
                "the source of its mount at {point:?} is not the one that it first started with, \
                 as if another sandbox had replaced it with a link; look at it, and start a new run"
            ),
        },
    };
    record.try_update(|record| record.mounts = Some(FirstMounts { sources, checked: start }))
}

fn describe(Mount { device, root, point, is_writable, .. }: &Mount) -> String {
    let (root, point) = (root.as_os_str().as_encoded_bytes(), point.as_os_str().as_encoded_bytes());
    format!("{device} \"{}\" \"{}\" {is_writable}", root.escape_ascii(), point.escape_ascii())
}
