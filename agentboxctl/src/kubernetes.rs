//! `agentboxctl kubernetes`: the programs that the manifests run.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use agentbox_kubernetes::{controller, node, setup};
use anyhow::Result;
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

use crate::daemon;

#[derive(clap::Subcommand)]
pub enum Role {
    /// Add the runtime handler to this node's containerd
    Prepare(Containerd),
    /// Run this node's daemon, and keep its policies current
    Node(Node),
    /// Say on each SandboxPolicy and SandboxCeiling whether it is valid
    Controller,
    /// Take the handler and all state off this node
    Remove(Containerd),
    /// The startup probe of `node`
    #[command(hide = true)]
    Ready,
    /// Does nothing until it is stopped: a DaemonSet's pod cannot have an init container alone
    #[command(hide = true)]
    Idle,
}

#[derive(clap::Args)]
pub struct Containerd {
    /// containerd's settings
    #[arg(
        long,
        value_name = "FILE",
        env = "CONTAINERD_CONFIG",
        default_value = "/etc/containerd/config.toml"
    )]
    config: PathBuf,
    /// The systemd unit that runs containerd; empty to leave its settings alone
    #[arg(long, env = "CONTAINERD_UNIT", default_value = "containerd")]
    unit: String,
}

#[derive(clap::Args)]
pub struct Node {
    /// The node's name
    #[arg(long, env = "NODE_NAME")]
    name: String,
    /// Serve /metrics and /health on this address of the node
    #[arg(long, value_name = "ADDRESS", env = "NODE_IP")]
    metrics_address: Option<IpAddr>,
    /// Their port
    #[arg(long, value_name = "PORT", default_value_t = 9469)]
    metrics_port: u16,
    /// More flags for agentboxd
    #[arg(last = true)]
    flags: Vec<String>,
}

impl From<Containerd> for setup::Containerd {
    fn from(Containerd { config, unit }: Containerd) -> Self {
        Self { config, unit }
    }
}

pub async fn main(role: Role) -> Result<()> {
    match role {
        Role::Prepare(containerd) => setup::prepare(&containerd.into()),
        Role::Node(Node { name, metrics_address, metrics_port, flags }) => {
            let metrics = metrics_address.map(|address| SocketAddr::new(address, metrics_port));
            let mut agentboxd = Command::new(daemon::program());
            agentboxd.args(metrics.map(|address| format!("--metrics={address}"))).args(flags);
            node::run(&name, agentboxd).await
        }
        Role::Controller => controller::run().await,
        Role::Remove(containerd) => setup::remove(&containerd.into(), &daemon::program()),
        Role::Ready => node::check_ready(),
        Role::Idle => {
            signal(SignalKind::terminate())?.recv().await;
            Ok(())
        }
    }
}
