//! Reading the node's copy of a pod's SandboxPolicy.

use std::io::ErrorKind;

use agentbox_api::pod::PodPolicy;
use agentbox_policies::{PublicAccess, Rules};
use anyhow::{Context, Result};

use super::record::AdoptedPod;
use crate::host::addresses;

const UNREADABLE: &str = "cannot read the node's copy of its SandboxPolicy";

/// Empty if there is no copy.
pub fn revision(pod: &AdoptedPod) -> Result<String> {
    let revision = pod.policy_path().map(|path| PodPolicy::read_revision(&path));
    Ok(revision.transpose().context(UNREADABLE)?.unwrap_or_default())
}

/// Puts the policy in place of the lasting `rules`, and returns its revision. With no copy, nothing
/// is allowed.
pub fn load(pod: &AdoptedPod, rules: &mut Rules) -> Result<String> {
    let policy = match pod.policy_path().map(|path| PodPolicy::read(&path)).transpose() {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        read => read.context(UNREADABLE)?,
    };
    let PodPolicy { revision, network, everything_public, only_public } =
        policy.unwrap_or_default();
    let everything_but = everything_public.then(addresses::list).transpose()?;
    rules.replace(network);
    rules.public = PublicAccess { everything_but, only: only_public };
    Ok(revision)
}
