//! Runs a demonstration or a shell command in a lab.

use std::env;
use std::process::ExitCode;

use agentbox_lab::Lab;
use agentbox_lab::addresses::{A, B};
use agentbox_lab::cluster::Cluster;
use agentbox_lab::engine::Brand;
use agentbox_lab::host::{self, Contents, Host, Plan};
use agentbox_lab::sandbox::Backend;
use agentbox_lab::soak;
use agentbox_lab::users::{ALICE, ROOT};
use anyhow::{Result, ensure};
use clap::Parser;

/// A throwaway host with its own servers, on which to try agentbox. Needs root.
#[derive(Parser)]
enum Task {
    /// Make one allowed and one denied request from a sandbox.
    Demo,
    /// Run a shell command, or without one an interactive shell.
    Sh(Session),
    /// Kill the daemon again and again under containers that keep fetching.
    Soak(soak::Size),
    #[command(hide = true)]
    Enter(Plan),
    #[command(hide = true)]
    Init(Plan),
}

#[derive(clap::Args)]
struct Session {
    /// Start Docker, with the image `lab`.
    #[arg(long)]
    docker: bool,
    /// Start Podman instead.
    #[arg(long, conflicts_with = "docker")]
    podman: bool,
    /// Give Docker the runtime for gVisor.
    #[arg(long, requires = "docker")]
    gvisor: bool,
    /// Start Kubernetes instead, with the images `lab:local` and `agentbox:local`, and install agentbox.
    #[arg(long, conflicts_with_all = ["docker", "podman", "user"])]
    cluster: bool,
    /// How many nodes the cluster has.
    #[arg(long, requires = "cluster", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=9))]
    nodes: u8,
    /// Do not start agentboxd, or install it in the cluster.
    #[arg(long)]
    no_daemon: bool,
    /// Run as alice, an ordinary user in the group agentbox, instead of root.
    #[arg(long)]
    user: bool,
    /// The command.
    script: Option<String>,
}

fn main() -> Result<ExitCode> {
    let code = match Task::parse() {
        Task::Enter(plan) => host::enter(&plan)?,
        Task::Init(plan) => host::init(&plan)?,
        task if !host::is_inside() => {
            let host = Host::claim_with(match task {
                Task::Demo => Contents::Product,
                Task::Sh(Session { cluster: true, .. }) => Contents::Cluster,
                _ => Contents::Clients,
            })?;
            host::exit_code(host.rerun(env::args_os().skip(1))?.status()?)
        }
        Task::Demo => demonstrate()?,
        Task::Sh(session) => run(&session)?,
        Task::Soak(size) => endure(size),
    };
    Ok(code.into())
}

fn run(session: &Session) -> Result<u8> {
    let mut lab = Lab::start(Backend::Native);
    lab.brand = if session.podman { Brand::Podman } else { Brand::Docker };
    lab.uses_gvisor = session.gvisor;
    match (session.cluster.then(|| Cluster::start(session.nodes)), session.no_daemon) {
        (_, true) => {}
        (Some(cluster), false) => cluster.install(),
        (None, false) => lab.daemon.start(),
    }
    if session.docker || session.podman {
        lab.engine();
    }
    let mut shell = if session.user { ALICE } else { ROOT }.command("bash");
    shell.args(session.script.iter().flat_map(|script| ["-c", script]));
    Ok(host::exit_code(shell.status()?))
}

fn endure(size: soak::Size) -> u8 {
    let lab = Lab::start(Backend::Container);
    lab.daemon.start();
    soak::run(&lab, size);
    let (soak::Size { containers, kills }, fetches) = (size, lab.web.connections().len());
    println!("{containers} containers, {kills} kills, {fetches} allowed fetches.");
    println!("No denied packet arrived, and no open connection broke.");
    0
}

fn demonstrate() -> Result<u8> {
    let lab = Lab::start(Backend::Native);
    lab.daemon.start();
    println!(
        "In this lab allowed.test is {A} and denied.test is {B}. Each serves its own address."
    );
    let curl = "agentboxctl run --allow allowed.test -- curl -sS";
    let allowed = show(&format!("{curl} https://allowed.test"))?;
    let denied = !show(&format!("{curl} https://denied.test"))?;
    show("agentboxctl deny-log")?;

    println!("\nNames that the resolver was asked for: {}", lab.dns.names().join(", "));
    println!("Packets that reached denied.test: {}", lab.packets.to(B));
    ensure!(allowed && denied, "the requests did not end as the policy says");
    Ok(0)
}

fn show(script: &str) -> Result<bool> {
    println!("\n$ {script}");
    Ok(ALICE.command("sh").args(["-c", script]).status()?.success())
}
