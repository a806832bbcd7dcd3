//! `agentboxctl oci-runtime`: the OCI runtime for Docker and Kubernetes, a wrapper around runc or runsc.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use agentbox_api::gvisor::Network;
use agentbox_api::paths::SANDBOX_DIR;
use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    PolicyLabel,
    docker::Folder,
    gvisor, label_unknown, pod,
    runc::RuncCall,
    spec::{self, RAW_SOCKETS, Spec},
    trust,
};
use crate::daemon;

/// Docker's plugins run under its default runtime too, and have no labels.
const PLUGINS: &str = "plugins.moby";

#[derive(clap::Args)]
pub struct Args {
    /// The runtime that does the work
    #[arg(long, value_name = "PATH", default_value = "runc")]
    runc: PathBuf,
    /// Use this runsc in its place, and set gVisor up so that the firewall confines it
    #[arg(long, value_name = "PATH", conflicts_with = "runc")]
    runsc: Option<PathBuf>,
    /// gVisor's network [default: netstack, if this runsc can run that here]
    #[arg(long, value_name = "netstack|hostinet", value_parser = gvisor::network::parse, requires = "runsc")]
    gvisor_network: Option<Network>,
    /// Be the handler of the RuntimeClass: every container is part of a pod, and is confined
    #[arg(long, conflicts_with = "runsc")]
    kubernetes: bool,
    /// Its arguments
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

pub async fn main(args: Args) -> Result<()> {
    let is_gvisor = args.runsc.is_some();
    let call = RuncCall::new(args.runsc.unwrap_or(args.runc), args.arguments);
    let outcome = async {
        let is_start = call.verb_and_id().filter(|(verb, _)| *verb == "start");
        // A container that was not set up for gVisor goes the usual way, where the daemon refuses it.
        if let Some((_, id)) = is_start.filter(|_| is_gvisor) {
            match gvisor::start(&call, id).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => {
                    kill_unstarted(&call, id).await;
                    return Err(error);
                }
            }
        }
        let intercepted =
            if args.kubernetes { pod::intercept(&call).await } else { intercept(&call).await };
        if let (Err(_), Some((_, id))) = (&intercepted, is_start) {
            kill_unstarted(&call, id).await;
        }
        intercepted?;
        match call.verb_and_id().filter(|_| is_gvisor) {
            Some(("create", id)) => gvisor::create(&call, id, args.gvisor_network).await,
            Some((verb @ ("run" | "restore"), _)) => gvisor::run_at_once(&call, verb),
            Some(("delete", id)) => gvisor::delete(&call, id),
            _ => Err(call.exec()),
        }
    };
    let Err(error) = outcome.await else { return Ok(()) };
    call.log(&format!("agentbox: {error:#}"));
    Err(error)
}

async fn intercept(call: &RuncCall) -> Result<()> {
    let Some((verb, id)) = call.verb_and_id() else { return Ok(()) };
    if call.option("root").is_some_and(|root| root.ends_with(PLUGINS)) {
        return Ok(());
    }
    let bundle = call.option("bundle").unwrap_or(Path::new("."));
    match verb {
        "create" => {
            let Some(container) = Container::labelled(id, bundle)? else { return Ok(()) };
            // Docker undoes a failed creation more cleanly than a failed start.
            container.prepare(bundle).await?;
            container.drop_raw_sockets(&bundle.join(spec::FILE), "/process")
        }
        // Not at creation, since Docker 28 sets up the network after that.
        "start" => arm(call, id).await,
        // Docker takes such a process's capabilities from its own copy of the spec.
        "exec" => {
            let Some(process) = call.option("process") else { return Ok(()) };
            let container = Container::labelled(id, &call.state(id).await?.bundle)?;
            let Some(container) = container else { return Ok(()) };
            if trust::view(&container.spec).is_some() {
                trust::add_to_process(process)?;
            }
            container.drop_raw_sockets(process, "")
        }
        "run" | "restore" => Container::labelled(id, bundle)?.map_or(Ok(()), |container| {
            let reason = anyhow!("`runc {verb}` leaves no moment to arm it; start it afresh");
            Err(reason.context(container.labelled.refusal()))
        }),
        _ => Ok(()),
    }
}

async fn arm(call: &RuncCall, id: &str) -> Result<()> {
    let state = call.state(id).await.with_context(label_unknown)?;
    let Some(container) = Container::labelled(id, &state.bundle)? else { return Ok(()) };
    container.labelled.adopt(&state, &container.spec, None).await
}

/// Docker cannot delete a container whose process still waits to be started.
async fn kill_unstarted(call: &RuncCall, id: &str) {
    // gVisor refuses to signal a container that has not started.
    if call.run(&["kill", id, "KILL"]).await.is_err()
        && let Ok(state) = call.state(id).await
        && state.status == "created"
        && let Some(pid) = state.pid.try_into().ok().and_then(Pid::from_raw)
    {
        let _ = kill_process(pid, Signal::KILL);
    }
    for _ in 0..100 {
        if !call.state(id).await.is_ok_and(|it| it.status != "stopped") {
            break;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

struct Container {
    spec: Spec,
    folder: Folder,
    labelled: PolicyLabel,
}

impl Container {
    fn labelled(id: &str, bundle: &Path) -> Result<Option<Self>> {
        let read = || {
            let spec = Spec::read(bundle)?;
            let folder = Folder::find(id, &spec)?;
            anyhow::Ok(folder.labelled()?.map(|labelled| Self { spec, folder, labelled }))
        };
        read().with_context(label_unknown)
    }

    /// Fails without a daemon. Gives the container its CA's folder, if its policy needs one.
    async fn prepare(&self, bundle: &Path) -> Result<()> {
        // One that `agentboxctl run` started has that folder already, whatever its image's label.
        let has_view = self.spec.mounts.iter().any(|mount| mount.destination == SANDBOX_DIR);
        let stage = async {
            let daemon = daemon::connect().await?;
            match has_view {
                true => Ok(String::new()),
                false => daemon.stage_view(&self.labelled.policy).await.map_err(daemon::explain),
            }
        };
        let view = self.labelled.call_daemon(stage).await?;
        if view.is_empty() { Ok(()) } else { trust::add_to_bundle(bundle, &view) }
    }

    fn drop_raw_sockets(&self, file: &Path, pointer: &str) -> Result<()> {
        if self.folder.adds(RAW_SOCKETS)? {
            return Ok(());
        }
        spec::drop_capability(file, pointer, RAW_SOCKETS)
    }
}
