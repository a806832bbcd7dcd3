//! The agent on each node. It runs `agentboxd` as its child, and is the daemon's only link to the
//! API server.

mod copies;
mod daemon;
mod events;
mod turn;
mod watch;

use std::{convert::Infallible, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
    sync::SetOnce,
    time::sleep,
};

use self::{daemon::Daemon, turn::Turn};
use crate::{
    files,
    objects::{Ceiling, Policy, READY_LABEL},
};

/// In the container's own files, so that a restart removes it.
const READY_FILE: &str = "/tmp/agentbox-ready";
const RETRY: Duration = Duration::from_secs(5);

/// Serves the node of this name until the process is told to stop. `agentboxd` starts the daemon.
pub async fn run(node: &str, mut agentboxd: Command) -> Result<()> {
    let client = Client::try_default().await?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut turn = Turn::new()?;
    loop {
        tokio::select! {
            taken = turn.take() => taken?,
            _ = terminate.recv() => return Ok(()),
        }
        let mut daemon = Daemon::start(&mut agentboxd)?;
        let is_last = tokio::select! {
            error = daemon.failure() => return Err(error),
            Err(error) = serve(&client, node) => {
                daemon.stop().await?;
                return Err(error);
            }
            () = turn.is_wanted() => false,
            _ = terminate.recv() => true,
        };
        daemon.stop().await?;
        if is_last {
            return Ok(());
        }
        eprintln!("a newer pod takes over this node");
        turn.give_up().await?;
    }
}

/// For the startup probe: fails until this container's agent has made its node ready.
pub fn check_ready() -> Result<()> {
    ensure!(Path::new(READY_FILE).exists(), "the agent has yet to load the cluster's policies");
    Ok(())
}

async fn serve(client: &Client, node: &str) -> Result<Infallible> {
    let (has_ceiling, has_policies) = (SetOnce::new(), SetOnce::new());
    let policies = async {
        // Or a policy would be in force for a moment with no bound.
        has_ceiling.wait().await;
        watch::follow::<Policy>(client, &has_policies).await
    };
    let ready = async {
        has_policies.wait().await;
        // If no copy changed, nothing has shown yet that this daemon can start.
        daemon::ask(async |daemon| daemon.problems().await).await?;
        mark_ready(client, node).await?;
        events::forward(client, node).await
    };
    tokio::select! {
        ended = watch::follow::<Ceiling>(client, &has_ceiling) => ended,
        ended = policies => ended,
        ended = ready => ended,
    }
}

async fn mark_ready(client: &Client, node: &str) -> Result<()> {
    let label = Patch::Merge(json!({"metadata": {"labels": {READY_LABEL: "true"}}}));
    let nodes = Api::<Node>::all(client.clone());
    while let Err(error) = nodes.patch_metadata(node, &PatchParams::default(), &label).await {
        eprintln!("cannot label the node {node}: {error}");
        sleep(RETRY).await;
    }
    eprintln!("the node {node} is ready");
    files::replace(READY_FILE.as_ref(), "", 0o644)
        .map(drop)
        .context("cannot tell the startup probe")
}
