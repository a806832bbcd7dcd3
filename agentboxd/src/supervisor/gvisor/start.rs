//! What agentbox's runtime reports of a container that it has created under gVisor.

use agentbox_api::gvisor::Setup;
use anyhow::{Context, Result};

use crate::{
    host::{cgroup::Cgroup, process::Process},
    sandbox::Sandbox,
    store::record::Gvisor,
};

/// The first word of the file server's command line.
const GOFER: &[u8] = b"runsc-gofer\0";

/// Finds gVisor's processes in the container's cgroup, where nothing of the workload has run yet.
pub fn inspect(setup: &Setup, cgroup: &Cgroup) -> Result<Gvisor> {
    let processes = cgroup.processes();
    let sentry = processes.iter().find(|process| process.pid == setup.sentry);
    let sentry = *sentry.context("gVisor's kernel is not in the container's cgroup")?;
    let is_gofer = |it: &Process| it.read("cmdline").is_ok_and(|line| line.starts_with(GOFER));
    Ok(Gvisor {
        network: setup.network,
        gofer: processes.into_iter().find(is_gofer).context("gVisor's file server has gone")?,
        stderr: setup.stderr.map(|number| (sentry, number)),
        is_remapped: setup.is_remapped,
        token: None,
    })
}

pub fn record(sandbox: &Sandbox, gvisor: Gvisor) -> Result<()> {
    sandbox.unlink();
    sandbox.allowed.lock().omits_programs = true;
    sandbox.record.lock().try_update(|record| record.gvisor = Some(gvisor))
}
