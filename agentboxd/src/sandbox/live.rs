//! Changing the policy of a running sandbox.

use std::sync::Arc;

use agentbox_api::{Backend, Error};
use agentbox_policies::{Moment, Network, Policy, Protocol, Rule};
use anyhow::Result;

use super::{Policies, Sandbox, State, adoption::UNKNOWN_POLICY, rules::Rules};
use crate::{clock, control::failed, fleet::Fleet, host::name_service::Hosts};

/// How many rules of an edit the log spells out.
const MAX_LISTED_EDITS: usize = 50;

pub enum Change {
    /// For so many seconds, or for good if 0.
    Allow(Rule, u32),
    Revoke(Rule, u32),
    Replace(Network),
}

impl Sandbox {
    /// True if a revocation took a deny rule. On an error the old policy stays.
    pub fn change(&self, change: Change, uid: u32) -> Result<bool, Error> {
        let mut state = self.state.lock();
        let mut rules = state.record.rules.clone();
        let until = |seconds| if seconds == 0 { Moment::NEVER } else { clock::after(seconds) };
        let (description, narrows) =
            (change.describe(&rules.network), !matches!(change, Change::Allow(..)));
        let outcome = match change {
            Change::Allow(rule, seconds) => rules.allow(&rule, until(seconds)).map(|()| false),
            Change::Revoke(rule, seconds) => rules.revoke(&rule, until(seconds)),
            Change::Replace(network) => {
                rules.network = network;
                Ok(false)
            }
        };
        let took_deny_rule = outcome.map_err(Error::Invalid)?;
        // Allowing for a while what was allowed for longer moves a deadline that sockets remember.
        let shortens = rules.temporary.len() <= state.record.rules.temporary.len()
            && rules.temporary != state.record.rules.temporary;
        self.apply(&mut state, rules, narrows || shortens)?;
        state.log.policy_change(description, Some(uid));
        Ok(took_deny_rule)
    }

    /// Holds the sandbox to newly loaded bounds, and an adopted container to its named policy.
    pub fn follow_fleet(&self, fleet: &Fleet, uid: Option<u32>) -> Result<(), Error> {
        let mut state = self.state.lock();
        let mut rules = state.record.rules.clone();
        let named =
            state.record.adopted.as_ref().map(|adopted| fleet.policies.get(&adopted.policy));
        let new = named
            .map(|named| named.cloned().unwrap_or_default())
            .filter(|new| *new != rules.network);
        let description = new
            .map(|new| describe_edit(&std::mem::replace(&mut rules.network, new), &rules.network));
        let subject = format!("{} fleet", self.id);
        self.apply(&mut state, rules, true).inspect_err(|error| {
            let problem = format!("{} does not follow /etc/agentbox: {error}", self.name);
            self.host.complain(&subject, problem);
        })?;
        self.host.withdraw(subject);
        state.record.fleet_revision = fleet.revision;
        if let Some(description) = description {
            state.log.policy_change(description.replacen("edit", "reload", 1), uid);
        }
        state.record.flags.retain(|flag| flag != UNKNOWN_POLICY);
        state.saved_tally = None;
        drop(state);
        if let Some(None) = named {
            self.flag(UNKNOWN_POLICY);
        }
        Ok(())
    }

    /// Follows the passing of deadlines, and edits to the host's `/etc/hosts`.
    pub fn keep_up(&self, hosts: &Arc<Hosts>) {
        let (mut state, now) = (self.state.lock(), clock::now());
        state.announced = 0;
        self.close_evicted(&mut state);
        if self.backend == Backend::Native && !Arc::ptr_eq(hosts, &state.hosts) {
            state.hosts = hosts.clone();
            if let Err(error) = state.sync(&self.host) {
                log::warn!("{}: cannot follow /etc/hosts: {error:#}", self.name);
            }
        }
        if state.record.rules.temporary.iter().any(|change| change.until <= now) {
            let mut rules = state.record.rules.clone();
            let due = rules.take_due(now);
            if let Err(error) = self.apply(&mut state, rules, true) {
                return log::warn!("{}: cannot end a temporary rule: {error}", self.name);
            }
            for change in due {
                let verb = if change.allows { "allow" } else { "revoke" };
                state.log.policy_change(format!("end of {verb} {}", change.rule), None);
            }
        }
    }

    fn apply(&self, state: &mut State, rules: Rules, narrows: bool) -> Result<(), Error> {
        let policies =
            Policies::new(&rules, self.backend, &self.host.fleet()).map_err(Error::Invalid)?;
        let old_rules = std::mem::replace(&mut state.record.rules, rules);
        let old_policies = std::mem::replace(&mut state.policies, policies);
        if let Err(error) = self.enforce(state) {
            (state.record.rules, state.policies) = (old_rules, old_policies);
            if let Err(error) = self.enforce(state) {
                log::error!("{}: cannot go back to the old policy: {error:#}", self.name);
            }
            return Err(failed(error));
        }
        // The header of a log that begins later is to show the policy that it began under.
        state.log.set_policy(state.record.rules.network.clone());
        if narrows {
            self.end_denied_flows(state, old_policies.own()).map_err(failed)
        } else {
            Ok(())
        }
    }

    fn enforce(&self, state: &mut State) -> Result<()> {
        state.sync(&self.host)?;
        self.relay_host_ports(state)?;
        // A sandbox may be able to fill the disk, which must not stop a revocation.
        let shown = state.view.show_policy(&self.name, &state.record.rules.effective());
        shown.unwrap_or_else(|error| log::warn!("{}: {error:#}", self.name));
        if let Err(error) = state.record.save() {
            state.saved_tally = None;
            let problem =
                format!("a restart would undo the last change to {}: {error:#}", self.name);
            self.host.complain(format!("{} state", self.id), problem);
        }
        Ok(())
    }

    /// The hooks stop these at their next packet. Aborting them tells both ends now.
    fn end_denied_flows(&self, state: &mut State, old_policy: &Policy) -> Result<()> {
        let now = clock::now();
        state.walls.rejudge_flows(now)?;
        let Some(namespace) = state.walls.namespace() else { return Ok(()) };
        let host_ports = old_policy.host_ports(Moment(0));
        for connection in namespace.connections.list(&self.cgroup.subtree())? {
            let to = connection.remote();
            let needed_a_rule = !connection.is_local()
                || to.ip().is_loopback() && host_ports.find(Protocol::Tcp, to.port()).is_some();
            if needed_a_rule && !state.walls.keeps_open(to, Protocol::Tcp, now) {
                namespace.connections.abort(connection);
            }
        }
        Ok(())
    }
}

impl Change {
    fn describe(&self, old: &Network) -> String {
        let (verb, rule, seconds) = match self {
            Self::Allow(rule, seconds) => ("allow", rule, *seconds),
            Self::Revoke(rule, seconds) => ("revoke", rule, *seconds),
            Self::Replace(new) => return describe_edit(old, new),
        };
        match seconds {
            0 => format!("{verb} {rule}"),
            _ => format!("{verb} {rule} for {:#}", jiff::SignedDuration::from_secs(seconds.into())),
        }
    }
}

fn describe_edit(old: &Network, new: &Network) -> String {
    let mut edits = Vec::from_iter((old.mode != new.mode).then(|| format!("mode {}", new.mode)));
    for (label, from, less) in [
        ("+allow", &new.allow, &old.allow),
        ("-deny", &old.deny, &new.deny),
        ("-allow", &old.allow, &new.allow),
        ("+deny", &new.deny, &old.deny),
    ] {
        let less: std::collections::HashSet<_> = less.iter().collect();
        edits.extend(
            from.iter().filter(|rule| !less.contains(rule)).map(|rule| format!("{label} {rule}")),
        );
    }
    if let Some(more @ 1..) = edits.len().checked_sub(MAX_LISTED_EDITS) {
        edits.truncate(MAX_LISTED_EDITS);
        edits.push(format!("and {more} more"));
    }
    if edits.is_empty() { "edit: no change".into() } else { format!("edit: {}", edits.join(", ")) }
}
