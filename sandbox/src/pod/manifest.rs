//! A workload as a pod's manifest.

use std::path::{Path, PathBuf};

use agentbox_init::{IN_POD, MAX_PROCESSES};
use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::options::Pod;
use crate::{
    tunnel::{CONTAINER, INIT},
    workload::{Resources, Seccomp, Workload},
};

pub const POLICY_ANNOTATION: &str = "agentbox.policy";
/// Far above the users of people and of images.
const FIRST_USER: u32 = 1 << 30;
/// A sandbox mostly waits, so the scheduler reserves only this part of its limits.
const RESERVED_PART: u64 = 16;

/// `policy` is the name of its `SandboxPolicy`, which no other pod has or had.
pub fn manifest(name: &str, policy: &str, pod: &Pod, workload: &Workload) -> Result<v1::Pod> {
    check(pod, workload)?;
    let mut annotations = pod.annotations.clone();
    annotations.insert(POLICY_ANNOTATION.into(), policy.into());
    let (volumes, mounts) = volumes(pod, workload);
    let user = user(pod.account.as_deref().unwrap_or(policy));
    let container = json!({
        "name": CONTAINER,
        "image": pod.image,
        "imagePullPolicy": "IfNotPresent",
        "command": [INIT, IN_POD],
        "workingDir": text(&PathBuf::from_iter(workload.workspace.join(&workload.start).iter())),
        // Anyone can write to this file on the node's disk, unless its folder keeps them out.
        "terminationMessagePath": "/root/termination-log",
        "env": variables(workload),
        "volumeMounts": mounts,
        "resources": resources(workload.resources),
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
    });
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": pod.labels, "annotations": annotations},
        "spec": {
            "runtimeClassName": "agentbox",
            "restartPolicy": "Never",
            "activeDeadlineSeconds": pod.lifetime.as_secs().clamp(1, i32::MAX as u64),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": user,
                "runAsGroup": user,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": volumes,
        },
    }))?)
}

fn check(pod: &Pod, workload: &Workload) -> Result<()> {
    workload.check()?;
    ensure!(workload.command.is_empty(), "a pod has no main command; start it with `exec`");
    ensure!(
        workload.mounts.is_empty() && workload.home.is_none(),
        "a pod has none of this machine's files; put them in its image, or on a volume"
    );
    ensure!(
        workload.protected.is_empty()
            && workload.redacted.is_empty()
            && workload.redact.is_empty()
            && workload.workspace_writable,
        "a pod cannot protect or hide files; leave them off its volume"
    );
    ensure!(
        workload.seccomp == Seccomp::default(),
        "a pod always has its runtime's seccomp profile"
    );
    let mut paths =
        [&workload.workspace].into_iter().chain(pod.volumes.iter().map(|it| &it.target));
    if let Some(path) = paths.find(|it| !it.is_absolute()) {
        bail!("{path:?} is a path inside the pod, and must be absolute");
    }
    if let Some(key) =
        pod.annotations.keys().find(|it| it.starts_with("agentbox.") && !it.contains('/'))
    {
        bail!("the annotation {key} is agentbox's own; choose another");
    }
    Ok(())
}

fn user(account: &str) -> u32 {
    let digest: [u8; 32] = Sha256::digest(account).into();
    FIRST_USER + u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) % (FIRST_USER / 2)
}

fn variables(workload: &Workload) -> Vec<Value> {
    let mut all = workload.environment.clone();
    // The image has no such user.
    for name in ["USER", "LOGNAME"] {
        all.entry(name.into()).or_insert("sandbox".into());
    }
    // Git refuses a repository in another's folder, and the top of a volume is never the pod's.
    if !all.contains_key("GIT_CONFIG_COUNT") {
        let git = [("COUNT", "1"), ("KEY_0", "safe.directory"), ("VALUE_0", "*")];
        all.extend(git.map(|(name, value)| (format!("GIT_CONFIG_{name}"), value.into())));
    }
    all.extend(workload.resources.pids.map(|it| (MAX_PROCESSES.into(), it.to_string())));
    // Kubernetes would expand `$(NAME)`.
    all.iter().map(|(name, it)| json!({"name": name, "value": it.replace('$', "$$")})).collect()
}

fn resources(Resources { memory, cpus, .. }: Resources) -> Value {
    let mut all = json!({"limits": {}, "requests": {}});
    let millicores = cpus.map(|it| (it * 1000.0).ceil() as u64);
    for (name, limit, unit) in [("memory", memory, ""), ("cpu", millicores, "m")] {
        let Some(limit) = limit else { continue };
        all["limits"][name] = format!("{limit}{unit}").into();
        all["requests"][name] = format!("{}{unit}", limit.div_ceil(RESERVED_PART)).into();
    }
    all
}

/// The pod's volumes, and the container's mounts.
fn volumes(pod: &Pod, workload: &Workload) -> (Vec<Value>, Vec<Value>) {
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    for (index, scratch) in workload.scratch.iter().enumerate() {
        let (name, size) = (format!("scratch-{index}"), scratch.bytes.to_string());
        volumes.push(json!({"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": size}}));
        mounts.push(json!({"name": name, "mountPath": text(&scratch.target)}));
    }
    for (index, volume) in pod.volumes.iter().enumerate() {
        // A pod that names a claim twice never starts.
        let first = pod.volumes.iter().position(|it| it.claim == volume.claim).unwrap_or(index);
        let name = format!("claim-{first}");
        if first == index {
            volumes
                .push(json!({"name": name, "persistentVolumeClaim": {"claimName": volume.claim}}));
        }
        let (target, folder) = (text(&volume.target), text(&volume.folder));
        mounts.push(json!({"name": name, "mountPath": target, "subPath": folder}));
    }
    (volumes, mounts)
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod() -> Pod {
        let config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        Pod::new(config.try_into().unwrap(), "debian")
    }

    #[tokio::test]
    async fn what_a_pod_cannot_do_is_refused() {
        let is_refused = |spoil: fn(&mut Pod, &mut Workload)| {
            let (mut pod, mut workload) = (pod(), Workload::new("/workspace"));
            spoil(&mut pod, &mut workload);
            manifest("a", "b", &pod, &workload).is_err()
        };
        assert!(!is_refused(|_, _| {}));
        assert!(is_refused(|_, it| it.command.push("sh".into())));
        assert!(is_refused(|_, it| it.home = Some("/home/a".into())));
        assert!(is_refused(|_, it| it.redacted.push(".env".into())));
        assert!(is_refused(|_, it| it.workspace_writable = false));
        assert!(is_refused(|_, it| it.seccomp = Seccomp::Unconfined));
        assert!(is_refused(|it, _| drop(
            it.annotations.insert(POLICY_ANNOTATION.into(), "c".into())
        )));
    }

    #[tokio::test]
    async fn a_variable_is_not_expanded_and_only_an_account_shares_a_user() {
        let mut workload = Workload::new("/workspace");
        workload.environment.insert("A".into(), "$(HOME)".into());
        let spec = |pod: &Pod, policy| manifest("a", policy, pod, &workload).unwrap().spec.unwrap();
        let variables = spec(&pod(), "b").containers.remove(0).env.unwrap();
        assert_eq!(variables[0].value.as_deref(), Some("$$(HOME)"));
        let shares = |pod| spec(&pod, "b").security_context == spec(&pod, "c").security_context;
        assert!(!shares(pod()) && shares(Pod { account: Some("ann".into()), ..pod() }));
    }
}
