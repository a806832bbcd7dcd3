//! What a pod's status means for its sandbox.

use k8s_openapi::api::core::v1::{ContainerState, Pod};

use crate::process::KILLED;

/// Kubernetes would try these again and again.
const HOPELESS: [&str; 5] = [
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
];

/// Whether a sandbox's pod has ended, or is being removed.
pub fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
    pod.metadata.deletion_timestamp.is_some()
        || matches!(phase, Some("Failed" | "Succeeded"))
        || state(pod).is_some_and(|it| it.terminated.is_some())
}

pub fn is_running(pod: &Pod) -> bool {
    !has_ended(pod) && state(pod).is_some_and(|it| it.running.is_some())
}

pub fn cannot_start(pod: &Pod) -> bool {
    let reason = state(pod).and_then(|it| it.waiting.as_ref()?.reason.as_deref());
    has_ended(pod) || reason.is_some_and(|it| HOPELESS.contains(&it))
}

pub fn exit_status(pod: &Pod) -> u8 {
    state(pod).and_then(|it| it.terminated.as_ref()?.exit_code.try_into().ok()).unwrap_or(KILLED)
}

/// Why it does not run, if its status says.
pub fn problem(pod: &Pod) -> Option<String> {
    let of_container = state(pod).and_then(|it| match (&it.waiting, &it.terminated) {
        (Some(waiting), _) => waiting.message.clone(),
        (_, Some(ended)) => ended.message.clone().or(ended.reason.clone()),
        _ => None,
    });
    of_container.or(pod.status.as_ref()?.message.clone())
}

fn state(pod: &Pod) -> Option<&ContainerState> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()?.state.as_ref()
}
