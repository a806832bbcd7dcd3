//! The ways in which a running sandbox's rules can change.

use std::{collections::HashSet, sync::Arc};

use agentbox_api::{Backend, Error};
use agentbox_policies::{ChangeError, Moment, Network, Ports, PublicAccess, Rule, Rules};

use super::{
    commit::{Change, Unfinished, commit},
    repair,
};
use crate::{
    clock,
    config::Config,
    error::failed,
    health::{Fault, Health, Subject},
    host::{addresses, name_service::Hosts},
    policy::{Fleet, describe},
    sandbox::Sandbox,
    store::{pod_policy, record::AdoptedPod},
};

pub const UNKNOWN_POLICY: &str =
    "unknown-policy: its label names no loaded policy, so everything is denied";
pub const NO_OBJECT: &str =
    "unknown-policy: its annotation names no valid SandboxPolicy, so everything is denied";

/// Each method makes its whole change without an `await`, so no two changes overlap.
pub struct PolicyEditor<'a> {
    sandbox: &'a Sandbox,
    fleet: Arc<Fleet>,
    health: &'a Health,
}

impl<'a> PolicyEditor<'a> {
    pub fn new(sandbox: &'a Sandbox, config: &Config, health: &'a Health) -> Self {
        Self { sandbox, fleet: config.fleet(), health }
    }

    /// For so many seconds, or for good if 0.
    pub fn allow(&self, rule: &Rule, seconds: u32, uid: u32) -> Result<(), Error> {
        self.end_timed_changes();
        let mut rules = self.rules();
        // Replacing a timed change moves a deadline that sockets remember, and a request rule can
        // have a port inspected.
        let narrows =
            rule.requests().is_some() || rules.timed().iter().any(|change| change.rule == *rule);
        rules.allow(rule, deadline(seconds)).map_err(invalid)?;
        let description = Some(describe::change("allow", rule, seconds));
        let change = Change {
            description,
            uid: Some(uid),
            narrows,
            ignores_disk_errors: false,
            may_be_refused: true,
        };
        self.commit(rules, change)?.into_result()
    }

    /// For so many seconds, or for good if 0. True if it took a deny rule.
    pub fn revoke(&self, rule: &Rule, seconds: u32, uid: u32) -> Result<bool, Error> {
        self.end_timed_changes();
        let mut rules = self.rules();
        let took_deny_rule = rules.revoke(rule, deadline(seconds)).map_err(invalid)?;
        let description = Some(describe::change("revoke", rule, seconds));
        let change = Change {
            description,
            uid: Some(uid),
            narrows: true,
            ignores_disk_errors: true,
            may_be_refused: true,
        };
        self.commit(rules, change)?.into_result().map(|()| took_deny_rule)
    }

    /// Makes the changes from `base` to `edited`; with no `base`, replaces the lasting policy. True
    /// if the policy had changed since `base`.
    pub fn edit(&self, base: Option<&Network>, edited: &Network, uid: u32) -> Result<bool, Error> {
        let mut rules = self.rules();
        let old = rules.network.clone();
        let base = base.unwrap_or(&old);
        rules.edit(base, edited).map_err(invalid)?;
        let description = Some(describe::edit("edit", &old, &rules.network));
        let change = Change {
            description,
            uid: Some(uid),
            narrows: true,
            ignores_disk_errors: false,
            may_be_refused: true,
        };
        self.commit(rules, change)?.into_result().map(|()| *base != old)
    }

    /// See [`agentbox_api::DaemonProxy::set_public_access`].
    pub fn set_public_access(&self, everything: bool, only: HashSet<Rule>) -> Result<(), Error> {
        let own = everything.then(addresses::list).transpose().map_err(|it| failed(it.into()))?;
        let mut rules = self.rules();
        let only = only.into_iter().collect();
        rules.public = PublicAccess { everything_but: own, only };
        let change = Change {
            description: None,
            uid: None,
            narrows: false,
            ignores_disk_errors: false,
            may_be_refused: false,
        };
        self.commit(rules, change)?.into_result()
    }

    /// Applies the administrator's present bounds, and to an adopted container its named policy.
    pub fn follow_fleet(&self, uid: Option<u32>) -> Result<(), Error> {
        let (sandbox, mut rules) = (self.sandbox, self.rules());
        let old = rules.network.clone();
        let label = sandbox.record.lock().adopted.as_ref().map(|adopted| adopted.policy.clone());
        let label = label.filter(|_| sandbox.record.lock().pod.is_none());
        let named = label.map(|label| self.fleet.policies.get(&label));
        if let Some(named) = named {
            rules.replace(named.cloned().unwrap_or_default());
        }
        let description =
            (rules.network != old).then(|| describe::edit("reload", &old, &rules.network));
        let change = Change { uid, ..Change::imposed(description) };
        let committed = self.commit(rules, change).or_else(|error| self.close_pod(error));
        let unfinished = committed.inspect_err(|error| {
            let problem = format!("{} does not follow /etc/agentbox: {error}", sandbox.name);
            self.health.set_problem(self.subject(Fault::Fleet), problem);
        })?;
        self.health.clear_problem(self.subject(Fault::Fleet));
        sandbox.record.lock().update_lazily(|record| {
            record.fleet_revision = self.fleet.revision;
            record.flags.retain(|flag| flag != UNKNOWN_POLICY);
        });
        if let Some(None) = named {
            sandbox.flag(UNKNOWN_POLICY);
        }
        unfinished.into_result()
    }

    /// For a pod whose rules do not fit the walls under a new ceiling. Its author could have arranged
    /// that, so it does not keep the old ceiling. [`Self::follow_object`] goes on trying its rules.
    fn close_pod(&self, cause: Error) -> Result<Unfinished, Error> {
        let Some(pod) = self.sandbox.record.lock().pod.clone() else { return Err(cause) };
        let change = Change::imposed(Some(format!(
            "everything is denied, since under this ceiling {cause}"
        )));
        let closed = AdoptedPod { revision: String::new(), ..pod };
        self.sandbox.record.lock().update(|record| record.pod = Some(closed));
        self.commit(Rules::default(), change)
    }

    /// Gives a pod the node's copy of its SandboxPolicy, if that has changed.
    pub fn follow_object(&self) -> Result<(), Error> {
        let Some(pod) = self.sandbox.record.lock().pod.clone() else { return Ok(()) };
        let subject = self.subject(Fault::Object);
        let unfinished = self.commit_object(&pod).inspect_err(|error| {
            let name = &self.sandbox.name;
            let problem = format!("{name} does not follow its SandboxPolicy: {error}");
            self.health.set_problem(subject.clone(), problem);
        })?;
        self.health.clear_problem(subject);
        unfinished.map_or(Ok(()), Unfinished::into_result)
    }

    fn commit_object(&self, pod: &AdoptedPod) -> Result<Option<Unfinished>, Error> {
        let sandbox = self.sandbox;
        if pod_policy::revision(pod).map_err(failed)? == pod.revision {
            return Ok(None);
        }
        let mut rules = self.rules();
        let old = rules.network.clone();
        let revision = pod_policy::load(pod, &mut rules).map_err(failed)?;
        let change = Change::imposed(Some(describe::edit("SandboxPolicy", &old, &rules.network)));
        let unfinished = self.commit(rules, change)?;
        sandbox.record.lock().update(|record| {
            record.pod = Some(AdoptedPod { revision: revision.clone(), ..pod.clone() });
            record.flags.retain(|flag| flag != NO_OBJECT);
        });
        sandbox.write_view();
        if revision.is_empty() {
            sandbox.flag(NO_OBJECT);
        }
        Ok(Some(unfinished))
    }

    /// Makes the changes that nobody asks for, and tries again what failed earlier. To be called
    /// every second, with the host's `/etc/hosts`.
    pub fn refresh(&self, hosts: &Arc<Hosts>) {
        let sandbox = self.sandbox;
        if sandbox.backend == Backend::Native {
            let applied = sandbox.firewall.lock().set_hosts(hosts);
            if let Err(error) = applied {
                repair::schedule(sandbox, self.health, &Ports::default(), &error);
            }
        }
        self.end_timed_changes();
        repair::retry(sandbox, self.health);
        if sandbox.is_view_stale() {
            sandbox.write_view();
        }
    }

    fn end_timed_changes(&self) {
        let now = clock::now();
        if self.sandbox.record.lock().rules.timed().iter().all(|change| now < change.until) {
            return;
        }
        let mut rules = self.rules();
        let description = Some(describe::expiry(&rules.take_due(now)));
        let change = Change::imposed(description);
        let subject = self.subject(Fault::TimedChange);
        match self.commit(rules, change) {
            // There is no caller to tell of unfinished steps. They are reported as problems.
            Ok(_) => self.health.clear_problem(subject),
            Err(error) => {
                let name = &self.sandbox.name;
                let problem = format!("a timed change to {name} cannot be ended: {error}");
                self.health.set_problem(subject, problem);
            }
        }
    }

    fn rules(&self) -> Rules {
        self.sandbox.record.lock().rules.clone()
    }

    fn commit(&self, rules: Rules, change: Change) -> Result<Unfinished, Error> {
        commit(self.sandbox, &self.fleet, self.health, rules, &change)
    }

    fn subject(&self, fault: Fault) -> Subject {
        Subject::Sandbox(self.sandbox.id.clone(), fault)
    }
}

fn deadline(seconds: u32) -> Moment {
    // A time so long that the clock cannot count it must not make the change a lasting one.
    if seconds == 0 { Moment::NEVER } else { clock::after(seconds).min(Moment(u32::MAX - 1)) }
}

fn invalid(error: ChangeError) -> Error {
    Error::Invalid(error.to_string())
}
