//! The node's copies of the objects. The daemon reads these, so what is in force outlasts the API
//! server, the agent and a reboot.

use std::path::{Path, PathBuf};

use agentbox_api::{
    Error,
    paths::{CLUSTER_DIR, CONFIG_DIR},
    pod::PodPolicy,
};
use anyhow::Result;
use kube::ResourceExt;

use super::daemon::ask;
use crate::{
    files,
    objects::{CEILING_NAME, Ceiling, Kind, Object, Policy},
};

/// How the objects of a kind are kept. Each file's first line is [`Self::PREFIX`] and a revision.
pub trait Copied: Kind {
    const PREFIX: &str;

    fn path(object: &Object<Self>) -> Option<PathBuf>;

    /// The copies that there are.
    fn list() -> Vec<PathBuf>;

    fn text(policy: &PodPolicy) -> Result<String>;

    /// Has the daemon read a file again.
    async fn reload(path: &Path) -> Result<(), Error>;
}

impl Copied for Policy {
    const PREFIX: &str = "";

    fn path(object: &Object<Self>) -> Option<PathBuf> {
        PodPolicy::path(&object.namespace()?, &object.name_any())
    }

    fn list() -> Vec<PathBuf> {
        files::list(CLUSTER_DIR.as_ref()).flat_map(|namespace| files::list(&namespace)).collect()
    }

    fn text(policy: &PodPolicy) -> Result<String> {
        Ok(policy.to_text()?)
    }

    async fn reload(path: &Path) -> Result<(), Error> {
        let mut names = path.iter().rev().filter_map(|name| name.to_str());
        let (name, namespace) = names.next().zip(names.next()).unwrap_or_default();
        ask(async |daemon| daemon.reload_pod_policy(namespace, name).await).await
    }
}

impl Copied for Ceiling {
    const PREFIX: &str = "# ";

    fn path(object: &Object<Self>) -> Option<PathBuf> {
        (object.name_any() == CEILING_NAME).then(ceiling_file)
    }

    fn list() -> Vec<PathBuf> {
        Vec::from_iter(Some(ceiling_file()).filter(|path| path.exists()))
    }

    fn text(policy: &PodPolicy) -> Result<String> {
        Ok(format!("{}{}\n{}", Self::PREFIX, policy.revision, policy.network.to_yaml()))
    }

    async fn reload(_: &Path) -> Result<(), Error> {
        ask(async |daemon| daemon.reload().await).await
    }
}

fn ceiling_file() -> PathBuf {
    Path::new(CONFIG_DIR).join("ceiling.yaml")
}

/// Brings the copy at `path` up to date. True if it changed.
pub fn update<K: Copied>(path: &Path, object: &Object<K>) -> Result<bool> {
    let first_line = PodPolicy::read_revision(path).unwrap_or_default();
    let kept = first_line.strip_prefix(K::PREFIX).unwrap_or_default();
    if kept == object.revision() {
        return Ok(false);
    }
    let Some(policy) = newer(object, kept) else { return Ok(false) };
    let file = files::replace(path, &K::text(&policy)?, 0o600)?;
    // A policy that a crash cut short fails to parse, and so is closed. A ceiling might parse.
    if K::IS_CEILING {
        file.sync_all()?;
    }
    Ok(true)
}

/// What is to replace the revision that is `kept`, if anything. An object that has never been valid
/// allows nothing.
fn newer<K: Kind>(object: &Object<K>, kept: &str) -> Option<PodPolicy> {
    let generation = |revision: &str| {
        let (uid, generation) = revision.split_once('/')?;
        generation.parse::<i64>().ok().filter(|_| object.uid().as_deref() == Some(uid))
    };
    let closed = || PodPolicy { revision: object.revision_at(0), ..PodPolicy::default() };
    object.validate().ok().or_else(|| {
        // The node may have seen a valid generation that the controller missed.
        let last = object.accepted().unwrap_or_else(closed);
        (generation(&last.revision) > generation(kept)).then_some(last)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::SandboxPolicy;

    #[test]
    fn a_bad_object_leaves_the_latest_valid_rules_that_anyone_saw() {
        let bad: SandboxPolicy = serde_json::from_str(
            r#"{"apiVersion": "v", "kind": "k", "metadata": {"uid": "u", "generation": 5},
                "spec": {"network": {"allow": ["a b"]}},
                "status": {"accepted": {"generation": 3, "spec": {"network": {"allow": ["a.example"]}}}}}"#,
        )
        .unwrap();
        let chosen = |object, kept| newer(object, kept).map(|policy| policy.revision);
        for kept in ["", "u/2", "deleted/9"] {
            assert_eq!(chosen(&bad, kept).as_deref(), Some("u/3"), "{kept}");
        }
        assert_eq!((chosen(&bad, "u/3"), chosen(&bad, "u/4")), (None, None));

        let mut never_valid = bad.clone();
        never_valid.status = None;
        assert_eq!(chosen(&never_valid, "u/4"), None);
        assert_eq!(newer(&never_valid, "deleted/9").unwrap().network, Default::default());
    }
}
