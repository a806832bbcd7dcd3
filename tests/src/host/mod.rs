//! The throwaway host: namespaces, a cgroup subtree and a private view of the disk.
//!
//! Three processes take part. The caller owns the subtree through a [`Host`]. Its child runs
//! [`enter`], which joins the subtree and makes the namespaces. That one's child runs [`init`] as
//! pid 1. Each dies with its parent, and the kernel ends the rest when pid 1 goes.

mod assets;
mod cgroups;
mod etc;
mod init;
mod mounts;
mod network;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::geteuid;

pub use cgroups::subtrees;
pub use init::init;

use crate::paths::LAB_FILES;

const PATH: &str = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const BASIC_TOOLS: [&str; 4] = ["curl", "ip", "nft", "setpriv"];
const TEST_TOOLS: [&str; 6] = ["bpftool", "dig", "docker", "dockerd", "git", "iptables"];

/// What a host holds. Each kind includes the first, and the last two include the second.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// The product and the servers' certificates: enough for a native sandbox to fetch a page.
    Product,
    /// The lab's clients and image.
    Clients,
    /// The sources and their build, for a [`Checkout`](crate::checkout::Checkout).
    Checkout,
    /// Kubernetes and the manifests, for a [`Cluster`](crate::cluster::Cluster).
    Cluster,
}

/// What the stages of a starting host pass on.
#[derive(clap::Args, Clone, Debug)]
pub struct Plan {
    /// The name of the host's cgroup subtree.
    subtree: String,
    /// What the host holds.
    contents: Contents,
    /// The folder with the clients, the certificates and the image.
    assets: PathBuf,
    /// The program to run on the host.
    program: PathBuf,
    /// Its arguments.
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl Plan {
    fn command(&self, stage: &str) -> Result<Command> {
        let contents = self.contents.to_possible_value().expect("no kind is skipped");
        let mut command = Command::new(binaries()?.join("agentbox-lab"));
        command
            .args([stage, &self.subtree, contents.get_name()])
            .args([&self.assets, &self.program])
            .arg("--")
            .args(&self.arguments)
            .env_clear()
            .env("PATH", PATH)
            .env("HOME", "/root");
        Ok(command)
    }
}

/// The claim on one host. Dropping it removes the host's cgroups.
pub struct Host {
    subtree: cgroups::Subtree,
    contents: Contents,
    assets: PathBuf,
}

impl Host {
    /// Claims a host with the lab's clients and image.
    pub fn claim() -> Result<Self> {
        Self::claim_with(Contents::Clients)
    }

    /// Checks privilege and tools, sweeps up after killed labs and makes the cgroup subtree.
    pub fn claim_with(contents: Contents) -> Result<Self> {
        ensure!(geteuid().is_root(), "the lab needs root: use make, which calls sudo");
        let more = if contents == Contents::Product { &[][..] } else { &TEST_TOOLS };
        for tool in BASIC_TOOLS.iter().chain(more) {
            // The lab hides the machine's /usr/local, the first folder of the path.
            let found = env::split_paths(PATH).skip(1).any(|folder| folder.join(tool).exists());
            ensure!(found, "the lab needs {tool}: run scripts/install-packages run demo lab");
        }
        Ok(Self {
            contents,
            assets: assets::build(contents)?,
            subtree: cgroups::Subtree::create()?,
        })
    }

    /// A command that boots the host and runs the calling program there, with these arguments.
    pub fn rerun(&self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Result<Command> {
        let plan = Plan {
            subtree: self.subtree.name.clone(),
            contents: self.contents,
            assets: self.assets.clone(),
            program: env::current_exe()?,
            arguments: arguments.into_iter().map(Into::into).collect(),
        };
        plan.command("enter")
    }
}

/// Whether this process runs on a lab host.
pub fn is_inside() -> bool {
    Path::new(LAB_FILES).exists()
}

/// Joins the subtree, makes the namespaces and runs [`init`] in them.
pub fn enter(plan: &Plan) -> Result<u8> {
    set_pdeathsig(Signal::SIGKILL)?;
    let namespaces = CloneFlags::CLONE_NEWCGROUP
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWUTS;
    let root = cgroups::join(&plan.subtree)?;
    unshare(namespaces).context("the lab needs the right to make namespaces (CAP_SYS_ADMIN)")?;
    cgroups::vacate(&root)?;
    Ok(exit_code(plan.command("init")?.status()?))
}

/// The status that a shell would report.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()) as u8
}

/// The folder where cargo put this program, and with it the product.
fn binaries() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let folder = program.ancestors().skip(1).find(|folder| folder.join("agentbox-lab").is_file());
    Ok(folder.context("agentbox-lab is not built: run cargo build --workspace")?.to_owned())
}
