//! The runtime's work for containerd's CRI plugin, as the handler of the RuntimeClass.

use std::{path::Path, time::Duration};

use agentbox_api::{
    Adoption, Error, POLICY_LABEL,
    paths::{INIT, SANDBOX_INIT},
    pod::Pod,
};
use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep, timeout};

use super::{
    TIMEOUT, read_json,
    runc::RuncCall,
    seccomp,
    spec::{self, RAW_SOCKETS, Spec},
    trust,
};
use crate::daemon::{self, Daemon};

const REFUSAL: &str = "a pod of the RuntimeClass agentbox cannot run unconfined";
const NO_DAEMON: &str = "agentboxd does not answer; see this node's pod in agentbox-system";
/// Enough for one daemon to take over from another. After that kubelet shows why the pod waits, and
/// tries again. Other containers wait longer, since a failed start may be their last.
const PAUSE_PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(100);

pub async fn intercept(call: &RuncCall) -> Result<()> {
    let Some((verb, id)) = call.verb_and_id() else { return Ok(()) };
    let outcome = async {
        match verb {
            "create" => create(call.option("bundle").unwrap_or(Path::new("."))).await,
            "start" => start(call, id).await,
            "exec" => exec(call, id),
            "run" | "restore" => bail!("`runc {verb}` leaves no moment to arm it"),
            _ => Ok(()),
        }
    };
    outcome.await.context(REFUSAL)
}

async fn create(bundle: &Path) -> Result<()> {
    let (file, container) = (bundle.join(spec::FILE), Container::read(bundle)?);
    if container.is_pause {
        ask(PAUSE_PATIENCE, async |_| Ok(())).await?;
    } else {
        let uid = &container.pod.uid;
        let (view, has_ca) = ask(TIMEOUT, async |daemon| daemon.pod_view(uid).await).await?;
        spec::edit(&file, |spec| {
            trust::add_view(spec, &view);
            spec::add_read_only_mount(spec, INIT, SANDBOX_INIT, &[]);
            seccomp::refuse_vsock(&mut spec["linux"]["seccomp"]);
            if has_ca {
                trust::add_to_spec(spec);
            }
        })?;
    }
    spec::drop_capability(&file, "/process", RAW_SOCKETS)
}

async fn start(call: &RuncCall, id: &str) -> Result<()> {
    let bundle = bundle_of(call, id)?;
    let Container { spec, pod, is_pause } = Container::read(bundle)?;
    let adoption = Adoption {
        container: id.into(),
        policy: spec.annotations.get(POLICY_LABEL).cloned().unwrap_or_default(),
        pid: read_json(&bundle.join("init.pid"))?,
        capabilities: spec.capabilities(),
        trusted_files: trust::replaced_files(&spec),
        pod: Some(pod),
        ..Adoption::default()
    };
    if !is_pause {
        return ask(TIMEOUT, async |daemon| daemon.join_pod(&adoption).await).await;
    }
    // Not asked twice: the next daemon could take a half-armed pod for one that is done.
    let daemon = ask(PAUSE_PATIENCE, async |daemon| Ok(daemon)).await?;
    daemon.adopt(&adoption).await.map_err(daemon::explain)
}

/// containerd takes such a process's variables and capabilities from its own copy of the spec.
fn exec(call: &RuncCall, id: &str) -> Result<()> {
    let Some(process) = call.option("process") else { return Ok(()) };
    if trust::replaced_files(&Spec::read(bundle_of(call, id)?)?).is_some() {
        trust::add_to_process(process)?;
    }
    spec::drop_capability(process, "", RAW_SOCKETS)
}

/// containerd keeps runc's log in the bundle. To ask runc would cost each start and probe a process.
fn bundle_of<'a>(call: &'a RuncCall, id: &str) -> Result<&'a Path> {
    let folder = call.option("log").and_then(Path::parent).filter(|folder| folder.ends_with(id));
    folder.context("this handler is for containerd's shim, which names the bundle in --log")
}

/// Makes a call, again and again while there is no daemon to answer it.
async fn ask<T>(patience: Duration, call: impl AsyncFn(Daemon) -> Result<T, Error>) -> Result<T> {
    let deadline = Instant::now() + patience;
    let attempts = async {
        while Instant::now() < deadline {
            if let Ok(daemon) = daemon::connect().await {
                match call(daemon).await {
                    Err(Error::ZBus(_)) => {}
                    answer => return answer.map_err(daemon::explain),
                }
            }
            sleep(RETRY).await;
        }
        bail!(NO_DAEMON)
    };
    timeout(TIMEOUT, attempts).await.ok().context(NO_DAEMON)?
}

struct Container {
    spec: Spec,
    pod: Pod,
    /// Whether it is the pod's first, which holds its namespaces.
    is_pause: bool,
}

impl Container {
    /// containerd writes these annotations itself, over any of the pod's.
    fn read(bundle: &Path) -> Result<Self> {
        let spec = Spec::read(bundle)?;
        let get = |name: &str| {
            let key = format!("io.kubernetes.cri.{name}");
            spec.annotations.get(&key).cloned().with_context(|| {
                format!("the container has no annotation {key}; containerd 1.6.20 or later sets it")
            })
        };
        let pod = Pod {
            namespace: get("sandbox-namespace")?,
            name: get("sandbox-name")?,
            uid: get("sandbox-uid")?,
        };
        Ok(Self { is_pause: get("container-type")? == "sandbox", pod, spec })
    }
}
