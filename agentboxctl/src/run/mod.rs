//! `agentboxctl run`: one sandbox, from its making to its removal.

mod detach;
pub mod signals;
mod summary;
mod workload;

use std::{ffi::OsString, path::PathBuf, time::Duration};

use agentbox_api::{Backend, Error, Lease, Request, SandboxName};
use agentbox_policies::Mode;
use anyhow::Result;
pub use workload::{Mount, Resources, Seccomp, Workload, variable};

use crate::{
    container::{self, Engine},
    daemon::{self, Daemon},
    live::origin::Origin,
    native,
    policy_flags::PolicyFlags,
    relay,
    terminal::say,
};

/// The exit status when agentbox itself fails.
pub const FAILURE: u8 = 125;
const REMOVE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
    /// Enforce nothing, and log what would have been denied
    #[arg(long)]
    audit: bool,
    /// What to call the sandbox [default: a made-up name]
    #[arg(long)]
    name: Option<SandboxName>,
    /// The folder that the command starts in and may write to
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    /// Set a variable inside; NAME alone passes yours on
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = workload::variable)]
    env: Vec<(String, String)>,
    /// Run in the background, and print the sandbox's name
    #[arg(short, long)]
    detach: bool,
    /// Marks the background copy that --detach starts.
    #[arg(long, hide = true)]
    supervise: bool,
    /// Run on the host's own programs, under bubblewrap (the default)
    #[arg(long, conflicts_with = "image")]
    native: bool,
    #[command(flatten)]
    native_options: native::Options,
    #[command(flatten)]
    container: container::Options,
    /// The command and its arguments [default with --image: the image's]
    #[arg(trailing_var_arg = true, required_unless_present = "image")]
    command: Vec<OsString>,
}

pub async fn main(args: Args) -> Result<u8> {
    if args.detach && !args.supervise {
        return detach::spawn();
    }
    let mut network = args.policy.network()?;
    if args.audit {
        network.mode = Mode::Audit;
    }
    let workload = Workload {
        command: args.command.clone(),
        workspace: workload::workspace(&args.workspace)?,
        environment: workload::environment(&args.env),
        detached: args.supervise,
        workspace_writable: true,
        mounts: Vec::new(),
        protected: Vec::new(),
        redacted: Vec::new(),
        home: None,
        resources: Resources::default(),
        tty: None,
        seccomp: Seccomp::Allowlist,
    };
    let in_container = args.container.image.is_some();
    let request = Request {
        name: args.name.clone(),
        policy: network.to_yaml(),
        backend: if in_container { Backend::Container } else { Backend::Native },
        engine_resolver: args.container.network.as_ref().map(|_| true),
        memory: None,
        cpus: None,
        pids: None,
    };

    let engine = async { if in_container { Some(Engine::connect().await) } else { None } };
    let (created, engine) = tokio::join!(create(&request), engine);
    let (daemon, lease) = created?;
    let _origin = args.policy.policy.as_deref().and_then(|file| Origin::record(&lease.id, file));
    if network.mode == Mode::Audit {
        say("AUDIT MODE: the policy is NOT ENFORCED. All traffic passes, and is only logged.");
    }

    let relay = tokio::spawn(relay::serve(daemon.clone(), lease.id.clone()));
    let started = || {
        if workload.detached {
            detach::report_started(&lease.name);
        }
    };
    let status = match engine {
        None => native::run(&args.native_options, &workload, &daemon, &lease, started).await,
        Some(Ok(engine)) => {
            container::run(&engine, &args.container, &workload, &lease, started).await
        }
        Some(Err(error)) => Err(error),
    };
    remove(&daemon, &lease).await;
    relay.abort();
    summary::print(&lease, network.mode);
    status
}

async fn create(request: &Request) -> Result<(Daemon, Lease)> {
    let daemon = daemon::connect_or_start().await?;
    let lease = daemon.create(request).await.map_err(daemon::explain)?;
    Ok((daemon, lease))
}

/// A daemon that is absent or stuck removes the sandbox later, when it finds its holder gone.
async fn remove(daemon: &Daemon, lease: &Lease) {
    let id = lease.id.as_str();
    let removal = async {
        match daemon.remove(id).await {
            Err(Error::ZBus(_)) => agentbox_api::connect().await?.remove(id).await,
            other => other,
        }
    };
    if let Ok(Err(Error::Failed(problem))) = tokio::time::timeout(REMOVE_TIMEOUT, removal).await {
        say(problem);
    }
}
