//! The two commands, with their flags and variables.

use std::{
    net::SocketAddr,
    path::{self, PathBuf},
    time::Duration,
};

use agentbox_service::{Settings, Template};
use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::template::{self, TemplateArgs};
use crate::{daemon, folders, host_path, trust};

#[derive(clap::Args)]
pub struct ServeArgs {
    /// Where gRPC and gRPC-Web listen [default: 127.0.0.1:50051]
    #[arg(long, value_name = "ADDRESS:PORT")]
    grpc: Option<SocketAddr>,
    /// Only the port of that
    #[arg(long, value_name = "PORT", env = "GRPC_PORT")]
    grpc_port: Option<u16>,
    /// Where REST listens [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS:PORT")]
    rest: Option<SocketAddr>,
    /// A proxy in front has TLS, and every caller needs a key
    #[arg(long)]
    behind_proxy: bool,
    /// Run each sandbox as a pod of --image, and be one of any number of replicas
    #[arg(long, requires = "image", conflicts_with_all = ["config", "runtime"])]
    kubernetes: bool,
    /// The PersistentVolumeClaim for tenants' files, which is mounted here at --storage
    #[arg(long, value_name = "NAME", requires = "kubernetes")]
    claim: Option<String>,
    #[command(flatten)]
    sessions: McpArgs,
}

#[derive(clap::Args)]
pub struct McpArgs {
    /// The service's settings [default: ~/.config/agentbox/serve.yaml, if it exists]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Where tenants' files are kept
    #[arg(long, value_name = "DIR", env = "STORAGE_PATH")]
    storage: Option<PathBuf>,
    /// End a session that has been idle for this long [default: 1800]
    #[arg(long, value_name = "SECONDS", env = "SESSION_TIMEOUT", value_parser = clap::value_parser!(u32).range(1..))]
    idle_timeout: Option<u32>,
    #[command(flatten, next_help_heading = "Sandboxes")]
    template: TemplateArgs,
}

pub async fn serve(args: ServeArgs) -> Result<()> {
    let (template, mut settings) = prepare(args.sessions, args.kubernetes).await?;
    settings.sessions.claim = args.claim;
    let with_port = |it: SocketAddr| SocketAddr::new(it.ip(), args.grpc_port.unwrap_or(it.port()));
    settings.grpc = args.grpc.or(settings.grpc.map(with_port));
    settings.rest = args.rest.or(settings.rest);
    settings.behind_proxy |= args.behind_proxy;
    agentbox_service::serve(template, settings, stop()?).await
}

pub async fn mcp(args: McpArgs) -> Result<()> {
    let (template, settings) = prepare(args, false).await?;
    agentbox_service::mcp(template, settings, stop()?).await
}

async fn prepare(args: McpArgs, has_pods: bool) -> Result<(Template, Settings)> {
    let file = args.settings.or(host_path::if_present(folders::config()?.join("serve.yaml")));
    let text = file.as_deref().map(trust::read).transpose()?;
    let mut settings = Settings::read(file.as_deref().zip(text.as_deref()))?;
    let sessions = &mut settings.sessions;
    sessions.storage = args.storage.map(path::absolute).transpose()?.or(sessions.storage.take());
    sessions.idle_timeout =
        args.idle_timeout.map_or(sessions.idle_timeout, |it| Duration::from_secs(it.into()));
    sessions.storage.iter().try_for_each(|it| folders::create(it))?;

    if !has_pods {
        daemon::connect_or_start().await?;
    }
    // A session holds several descriptors.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let mut template = template::build(args.template, has_pods).await?;
    let private = file.into_iter().chain(settings.private_paths());
    template.private = private.map(|it| it.canonicalize().unwrap_or(it)).collect();
    Ok((template, settings))
}

fn stop() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
