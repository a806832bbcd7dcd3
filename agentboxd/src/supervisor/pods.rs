//! Kubernetes pods. The pod's cgroup is adopted when its pause container starts, so every other
//! container is born confined.

use std::{path::PathBuf, sync::Arc, time::Duration};

use agentbox_api::{Adoption, Error, pod::Pod};
use anyhow::{Context, Result, ensure};
use tokio::time::timeout;

use super::{change::PolicyEditor, inspection::ca, parts::Supervisor};
use crate::{
    host::{
        addresses,
        netns::{self, NetNs},
        privileges,
        process::Process,
        wait::{Wakeup, wait_for},
    },
    sandbox::Sandbox,
    store::{paths, pod_policy, record::AdoptedPod},
};

/// How long a pod waits for its SandboxPolicy, which is often created a moment before or after it.
const POLICY_WAIT: Duration = Duration::from_secs(2);
const MAX_NAME: usize = 63;

/// What is recorded of a pod, given its pause container.
pub(super) async fn describe(identity: &Pod, policy: &str, pause: Process) -> Result<AdoptedPod> {
    let own = match NetNs::of(pause)? {
        NetNs::Host => Vec::new(),
        own => own.enter(addresses::list)?,
    };
    // The node has no route to a link-local address.
    let routed = own.into_iter().filter(|it| !it.is_loopback());
    let pod = AdoptedPod {
        identity: identity.clone(),
        policy: policy.into(),
        revision: String::new(),
        node_addresses: routed.filter_map(|it| addresses::source_for(it).ok()).collect(),
    };
    let has_come =
        || pod.object().is_none() || pod_policy::revision(&pod).is_ok_and(|it| !it.is_empty());
    let _ = timeout(POLICY_WAIT, wait_for("a SandboxPolicy", Wakeup::None, has_come)).await;
    Ok(pod)
}

/// The pod's cgroup, given one of its containers'. systemd's driver spells the UID with underscores.
pub(super) fn cgroup_of(pod: &Pod, container: &str) -> Option<String> {
    let (parent, _) = container.rsplit_once('/')?;
    let (_, name) = parent.rsplit_once('/')?;
    let is_its = !pod.uid.is_empty() && name.replace('_', "-").contains(&format!("pod{}", pod.uid));
    is_its.then(|| parent.into())
}

/// `NAMESPACE_POD`. One that is too long ends in the start of the UID, so that replicas still differ.
pub(super) fn name_of(pod: &Pod) -> String {
    let name = format!("{}_{}", pod.namespace, pod.name);
    match name.len() > MAX_NAME {
        true => format!("{name:.0$}-{uid:.8}", MAX_NAME - 9, uid = pod.uid),
        false => name,
    }
}

/// The folder that the pod's containers mount, and whether it has a CA.
pub fn view(supervisor: &Supervisor, uid: &str) -> Result<(PathBuf, bool)> {
    let sandbox = find(supervisor, uid)?;
    let has_ca = sandbox.record.lock().trusts_ca;
    Ok((paths::view_dir(&sandbox.id), has_ca))
}

/// For each container but pause, before it runs.
pub async fn join(supervisor: &Supervisor, container: Adoption) -> Result<()> {
    let sandbox = find(supervisor, &container.pod.context("it is not part of a pod")?.uid)?;
    let process = Process::find(container.pid).context("the container's process has gone")?;
    // A daemon that has just started may not have resumed it yet.
    wait_for("the pod to be armed", Wakeup::None, || sandbox.tasks.has_network()).await?;
    let files = container.trusted_files;
    ca::add_roots(&sandbox, process, files).await?;
    // From here on, the end of the sandbox is the end of this process too.
    ensure!(
        sandbox.cgroup.contains(process)
            && netns::identify(process)? == netns::identify(sandbox.holder)?,
        "the container is outside its pod's cgroup or network namespace"
    );
    for flag in privileges::flags(process, "", container.capabilities.as_deref()) {
        sandbox.flag(&flag);
    }
    Ok(())
}

/// Has the pods that `wanted` picks follow their SandboxPolicy. It goes on past errors.
pub fn reload(supervisor: &Supervisor, wanted: impl Fn(&AdoptedPod) -> bool) -> Result<(), Error> {
    let mut sandboxes = supervisor.registry.lock().all();
    sandboxes.retain(|sandbox| sandbox.record.lock().pod.as_ref().is_some_and(&wanted));
    let follow = |sandbox: &Arc<Sandbox>| {
        PolicyEditor::new(sandbox, &supervisor.config, &supervisor.health).follow_object()
    };
    Vec::from_iter(sandboxes.iter().map(follow)).into_iter().collect()
}

fn find(supervisor: &Supervisor, uid: &str) -> Result<Arc<Sandbox>> {
    let is_wanted = |sandbox: &Arc<Sandbox>| {
        let is_its = sandbox.record.lock().pod.as_ref().is_some_and(|it| it.identity.uid == uid);
        is_its && sandbox.holder.is_alive()
    };
    let sandboxes = supervisor.registry.lock().all();
    let found = sandboxes.into_iter().find(is_wanted);
    found.context("agentboxd has no sandbox for this pod; see its log, or delete the pod")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str) -> Pod {
        Pod { namespace: "shop".into(), name: name.into(), uid: "1f0c22aa-77b1".into() }
    }

    #[test]
    fn the_cgroup_is_found_with_either_driver() {
        let systemd =
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1f0c22aa_77b1.slice";
        for cgroup in ["/kubepods/besteffort/pod1f0c22aa-77b1", systemd] {
            assert_eq!(cgroup_of(&pod("web"), &format!("{cgroup}/abc")).unwrap(), cgroup);
        }
        for other in ["/", "/k8s.io/abc", "/kubepods/pod9999/abc", "/pod1f0c22aa-77b1/a/b"] {
            assert_eq!(cgroup_of(&pod("web"), other), None, "{other}");
        }
    }

    #[test]
    fn a_long_name_keeps_what_tells_replicas_apart() {
        assert_eq!(name_of(&pod("web")), "shop_web");
        let long = name_of(&pod(&"w".repeat(80)));
        assert!(long.len() == MAX_NAME && long.ends_with("w-1f0c22aa"), "{long}");
    }
}
