//! What `allow` and `revoke` change: a running sandbox, or the policy of its next run.

use agentbox_api::{Error, SandboxStatus};
use agentbox_policies::{ChangeError, Moment, Network, Rule, Rules};
use anyhow::{Result, anyhow};

use crate::daemon::{self, Daemon};

pub enum Subject {
    Running(Daemon, Box<SandboxStatus>),
    /// The policy of the file that is to be saved, which takes changes as the daemon would.
    NextRun(Rules),
}

impl Subject {
    /// The lasting policy.
    pub async fn policy(&self) -> Result<Network> {
        match self {
            Self::Running(daemon, sandbox) => {
                let id = sandbox.id.as_str();
                Ok(Network::from_yaml(&daemon.get_policy(id).await.map_err(daemon::explain)?, id)?)
            }
            Self::NextRun(rules) => Ok(rules.network.clone()),
        }
    }

    /// Whether the rule is listed for a time, which the lasting policy does not show.
    pub fn allows_for_now(&self, rule: &Rule) -> bool {
        let timed = format!("{rule} ");
        matches!(self, Self::Running(_, it) if it.allow.iter().any(|it| it.starts_with(&timed)))
    }

    /// Whether a deny rule of this spelling was there before any change.
    pub fn denies(&self, rule: &Rule) -> bool {
        match self {
            Self::Running(_, sandbox) => sandbox.deny.contains(&rule.to_string()),
            Self::NextRun(rules) => rules.network.deny.contains(rule),
        }
    }

    /// For `seconds`, or with 0 for good.
    pub async fn allow(&mut self, rule: &Rule, seconds: u32) -> Result<()> {
        self.offer(rule, seconds).await?.map_or(Ok(()), |refusal| Err(anyhow!(refusal)))
    }

    /// Like [`Self::allow`], but if the sandbox cannot take the rule, it returns why.
    pub async fn offer(&mut self, rule: &Rule, seconds: u32) -> Result<Option<String>> {
        match self {
            Self::Running(daemon, sandbox) => {
                match daemon.allow(sandbox.id.as_str(), &rule.to_string(), seconds).await {
                    Err(Error::Invalid(refusal)) => return Ok(Some(refusal)),
                    outcome => outcome.map_err(daemon::explain)?,
                }
            }
            Self::NextRun(rules) => rules.allow(rule, Moment::NEVER)?,
        }
        Ok(None)
    }

    /// True if that took a deny rule.
    pub async fn revoke(&mut self, rule: &Rule, seconds: u32) -> Result<bool> {
        match self {
            Self::Running(daemon, sandbox) => daemon
                .revoke(sandbox.id.as_str(), &rule.to_string(), seconds)
                .await
                .map_err(daemon::explain),
            Self::NextRun(rules) => match rules.revoke(rule, Moment::NEVER) {
                // The run may have had it from a flag.
                Err(ChangeError::NotAllowed(_)) => Ok(false),
                other => Ok(other?),
            },
        }
    }

    /// Removes allow rules in one step. One by one, those that overlap would leave deny rules behind.
    pub async fn remove(&mut self, rules: &[Rule]) -> Result<()> {
        let base = self.policy().await?;
        let mut edited = base.clone();
        edited.allow.retain(|rule| !rules.contains(rule));
        match self {
            Self::Running(daemon, sandbox) => {
                let (id, base, edited) = (sandbox.id.as_str(), base.to_yaml(), edited.to_yaml());
                daemon.edit_policy(id, &base, &edited).await.map_err(daemon::explain)?;
            }
            Self::NextRun(own) => own.replace(edited),
        }
        Ok(())
    }
}
