//! `agentboxctl publish`, and the listeners on the host that it shares with `run --publish`.

use std::{
    fmt,
    io::{self, ErrorKind, Write},
    net::{Ipv4Addr, Ipv6Addr, TcpListener},
    os::fd::AsFd,
};

use agentbox_api::{Backend, SandboxId};
use anyhow::{Context, Result};

use super::PortMapping;
use crate::daemon::{self, Daemon};

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name or id
    sandbox: String,
    /// The container's port, after the host's if that differs; 0 picks a free one
    #[arg(value_name = "[HOST_PORT:]PORT")]
    mapping: PortMapping,
}

pub async fn main(args: Args) -> Result<()> {
    let daemon = daemon::connect().await?;
    let sandbox = daemon::find(&daemon, &args.sandbox).await?;
    let outcome = match sandbox.backend {
        Backend::Native => args.mapping.for_native()?,
        Backend::Container => {
            let listeners = Listeners::bind(args.mapping)?;
            listeners.hand_over(&daemon, &sandbox.id).await?;
            listeners.to_string()
        }
    };
    Ok(writeln!(io::stdout(), "{outcome}")?)
}

/// A port on the host's loopback, in both families if it has both, since `localhost` may be either.
pub struct Listeners {
    sockets: Vec<TcpListener>,
    mapping: PortMapping,
}

impl Listeners {
    /// Binds with the caller's own rights.
    pub fn bind(wanted: PortMapping) -> Result<Self> {
        let bind = || {
            let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, wanted.host))?;
            let host = v4.local_addr()?.port();
            let v6 = match TcpListener::bind((Ipv6Addr::LOCALHOST, host)) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
                other => other.ok(),
            };
            let sockets = [v4].into_iter().chain(v6).collect();
            Ok(Self { sockets, mapping: PortMapping { host, ..wanted } })
        };
        let PortMapping { host, inside } = wanted;
        bind().with_context(|| {
            format!("cannot listen on localhost:{host}; name another port, or 0:{inside} for any")
        })
    }

    /// Has the sandbox's holder serve them for the rest of its run.
    pub async fn hand_over(&self, daemon: &Daemon, sandbox: &SandboxId) -> Result<()> {
        let fds: Vec<_> = self.sockets.iter().map(|socket| socket.as_fd().into()).collect();
        daemon.publish(sandbox.as_str(), &fds, self.mapping.inside).await.map_err(daemon::explain)
    }
}

impl fmt::Display for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PortMapping { host, inside } = self.mapping;
        write!(f, "the sandbox's port {inside} is at localhost:{host}")
    }
}
