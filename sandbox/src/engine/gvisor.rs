//! An engine whose containers run under gVisor.

use std::env;

use agentbox_api::gvisor::{OFFLINE_LABEL, OWNER_LABEL, RUNTIME};
use bollard::models::{ContainerCreateBody, ResourcesUlimits};

use super::client::Engine;
use crate::error::{Error, Result};

/// The host's threads for each process inside, and those that gVisor needs for itself.
const THREADS_A_PROCESS: i64 = 4;
const OWN_THREADS: i64 = 256;
/// The most that the kernel takes.
const MAX_PIDS: i64 = 4 << 20;

impl Engine {
    /// The same engine, but all that it runs for agentbox, builds too, runs under gVisor.
    pub fn under_gvisor(self) -> Result<Self> {
        if self.client.is_podman() {
            return Err(Error::Engine(
                "gVisor needs Docker, since Podman's socket cannot choose a runtime; set \
                 DOCKER_HOST to Docker's socket"
                    .into(),
            ));
        }
        if !self.info.runtimes.as_ref().is_some_and(|known| known.contains_key(RUNTIME)) {
            let own = env::current_exe().ok().filter(|path| path.ends_with("agentboxctl"));
            let program = own.unwrap_or("/usr/bin/agentboxctl".into());
            return Err(Error::Engine(format!(
                "Docker has no runtime {RUNTIME} for gVisor; install runsc, slirp4netns and iproute2, add \
                 this to \"runtimes\" in /etc/docker/daemon.json, and reload Docker: \"{RUNTIME}\": \
                 {{\"path\": {program:?}, \"runtimeArgs\": [\"oci-runtime\", \
                 \"--runsc\", \"runsc\", \"--\"]}}"
            )));
        }
        Ok(Self { is_gvisor: true, ..self })
    }
}

pub(super) fn choose_runtime(spec: &mut ContainerCreateBody) {
    let (host, labels) =
        (spec.host_config.get_or_insert_default(), spec.labels.get_or_insert_default());
    host.runtime = Some(RUNTIME.into());
    // An image's own label of that name would count otherwise.
    labels.entry(OWNER_LABEL.into()).or_default();
    if host.cgroup_parent.is_none() {
        labels.insert(OFFLINE_LABEL.into(), String::new());
    }
    // gVisor dies if the host refuses it a thread. So it counts the processes itself, and the host's
    // limit is only a backstop.
    if let Some(limit) = host.pids_limit {
        let (name, soft, hard) = (Some("nproc".into()), Some(limit), Some(limit));
        host.ulimits = Some(vec![ResourcesUlimits { name, soft, hard }]);
        host.pids_limit =
            Some(limit.saturating_mul(THREADS_A_PROCESS).saturating_add(OWN_THREADS).min(MAX_PIDS));
    }
}
