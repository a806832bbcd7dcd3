//! Pid 1 of the host.

use std::process::{self, Command};

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::sethostname;

use super::{Plan, etc, mounts, network};
use crate::process::pid_of;

/// Furnishes the namespaces, runs the plan's program and reaps orphans until that ends.
pub fn init(plan: &Plan) -> Result<u8> {
    ensure!(process::id() == 1, "this stage runs only in the namespaces of a new lab");
    set_pdeathsig(Signal::SIGKILL)?;
    umask(Mode::from_bits_truncate(0o022));
    let program = mounts::set_up(plan).context("mounting the lab's file systems")?;
    sethostname("lab")?;
    etc::write().context("writing the lab's /etc")?;
    network::set_up().context("building the lab's network")?;

    let child = pid_of(&Command::new(program).args(&plan.arguments).current_dir("/root").spawn()?);
    loop {
        match wait()? {
            WaitStatus::Exited(pid, code) if pid == child => return Ok(code as u8),
            WaitStatus::Signaled(pid, signal, _) if pid == child => return Ok(128 + signal as u8),
            _ => {}
        }
    }
}
