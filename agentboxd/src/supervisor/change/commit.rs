//! Putting new rules in the kernel, in the log and on disk, and reporting how far that got.

use agentbox_api::Error;
use agentbox_policies::{Moment, Ports, Rules};
use anyhow::{Context, Result};

use super::repair;
use crate::{
    clock,
    error::failed,
    health::Health,
    policy::{CompiledPolicy, Fleet},
    sandbox::Sandbox,
    supervisor::inspection::ca,
};

/// How new rules came about.
pub struct Change {
    /// For the log, if there is something to say.
    pub description: Option<String>,
    /// Who asked; `None` for the daemon itself.
    pub uid: Option<u32>,
    /// Whether it can close something that an open connection uses.
    pub narrows: bool,
    /// Put it in force even if it cannot be stored or logged. A sandbox may be able to fill the
    /// disk, which must not stop a revocation.
    pub ignores_disk_errors: bool,
    /// Whether the sandbox's owner chose it, and so can choose another.
    pub may_be_refused: bool,
}

impl Change {
    /// One that the sandbox's owner did not ask for, and that must take effect.
    pub fn imposed(description: Option<String>) -> Self {
        Self {
            description,
            uid: None,
            narrows: true,
            ignores_disk_errors: true,
            may_be_refused: false,
        }
    }
}

/// The steps that failed for a change that is in force. The daemon goes on trying each of them.
#[must_use]
pub struct Unfinished(Vec<anyhow::Error>);

impl Unfinished {
    pub fn into_result(self) -> Result<(), Error> {
        if self.0.is_empty() {
            return Ok(());
        }
        let causes = Vec::from_iter(self.0.iter().map(|error| format!("{error:#}")));
        Err(Error::Incomplete(format!(
            "the change is in force, but {}; agentboxd keeps trying",
            causes.join("; and ")
        )))
    }
}

/// On an error the old rules stay. With [`Error::Incomplete`] the kernel may still hold some of the
/// new ones.
pub fn commit(
    sandbox: &Sandbox,
    fleet: &Fleet,
    health: &Health,
    rules: Rules,
    change: &Change,
) -> Result<Unfinished, Error> {
    let policy = CompiledPolicy::new(&rules, sandbox.backend, fleet, clock::now())
        .map_err(Error::Invalid)?;
    if change.may_be_refused {
        ca::check_change(sandbox, &policy)?;
    }
    // The write that can run out of room comes first, and only a rename is left for the end.
    let staged = match sandbox.record.lock().stage_rules(&rules) {
        Err(error) if !change.ignores_disk_errors => return Err(failed(error)),
        staged => staged,
    };
    let old_policy = sandbox.firewall.lock().replace_policy(policy);
    // If this change starts a new log file, its header is to show the new policy.
    sandbox.denials.lock().log.set_policy(rules.network.clone());

    let mut unfinished = Vec::new();
    match repair::enforce(sandbox).and_then(|()| log_change(sandbox, change)) {
        Ok(unlogged) => unfinished.extend(unlogged),
        Err(error) => return Err(roll_back(sandbox, health, old_policy, change, error)),
    }
    if let Err(error) = sandbox.record.lock().commit_rules(rules, staged) {
        unfinished.push(error.context("a restart of agentboxd would undo it"));
    }
    sandbox.write_view();
    if change.narrows {
        let host_ports = all_host_ports(&old_policy);
        let ended = sandbox.firewall.lock().end_denied_flows(&host_ports);
        if let Err(error) = ended {
            repair::schedule(sandbox, health, &host_ports, &error);
            unfinished.push(error.context("open connections that it denies may go on"));
        }
    }
    Ok(Unfinished(unfinished))
}

/// For a change that ignores disk errors, a failure is returned as `Ok`, and the entry is written
/// when there is room.
fn log_change(sandbox: &Sandbox, change: &Change) -> Result<Option<anyhow::Error>> {
    let Some(description) = &change.description else { return Ok(None) };
    let log = &mut sandbox.denials.lock().log;
    let logged = log.try_policy_change(description.clone(), change.uid);
    match logged.context("cannot write the deny log") {
        Err(error) if change.ignores_disk_errors => {
            log.policy_change(description.clone(), change.uid);
            Ok(Some(error.context("it is not in the log")))
        }
        logged => logged.map(|()| None),
    }
}

/// Puts the old policy back in the kernel, and returns the error for the caller.
fn roll_back(
    sandbox: &Sandbox,
    health: &Health,
    old_policy: CompiledPolicy,
    change: &Change,
    cause: anyhow::Error,
) -> Error {
    let old_network = sandbox.record.lock().rules.network.clone();
    sandbox.denials.lock().log.set_policy(old_network);
    let rejected = sandbox.firewall.lock().replace_policy(old_policy);
    // Connections may have been made while some of the rejected policy was in force.
    let host_ports = all_host_ports(&rejected);
    let Err(error) = repair::enforce_and_reset(sandbox, &host_ports) else { return failed(cause) };
    // The daemon tries its own changes again every second, and logs only the first failure.
    if change.uid.is_some() || sandbox.firewall.lock().needs_repair.is_none() {
        let description = change.description.as_deref().unwrap_or("reload");
        let entry = format!("failed, and may be partly in force: {description}");
        sandbox.denials.lock().log.policy_change(entry, change.uid);
    }
    repair::schedule(sandbox, health, &host_ports, &error);
    Error::Incomplete(format!(
        "{cause:#}. The change could not be undone either, so part of it may be in force until \
         agentboxd has put the old policy back; to be sure: agentboxctl stop {}",
        sandbox.name
    ))
}

/// The `host:` ports of a policy, with those whose deadline has passed.
fn all_host_ports(policy: &CompiledPolicy) -> Ports {
    policy.own().host_ports(Moment(0))
}
