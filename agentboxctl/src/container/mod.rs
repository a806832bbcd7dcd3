//! The container back end: Docker, or Podman through its Docker socket.

mod attach;
mod engine;
pub mod reaper;
mod spec;

use std::{
    io::{self, IsTerminal},
    net::IpAddr,
    pin::pin,
};

use agentbox_api::Lease;
use anyhow::{Context, Result};
use attach::Attachment;
pub use engine::Engine;
use futures_util::future::OptionFuture;
use reaper::Reaper;

use crate::{
    run::{Workload, signals},
    terminal::InputMode,
};

#[derive(clap::Args)]
#[group(id = "container-options")]
pub struct Options {
    /// Run in a container made from this image
    #[arg(long)]
    pub image: Option<String>,
    /// Join one of the engine's networks, and resolve names as its containers do
    #[arg(long, value_name = "NAME", requires = "image", value_parser = network)]
    pub network: Option<String>,
    /// Add a line to the container's /etc/hosts
    #[arg(long, value_name = "NAME:ADDR", requires = "image", value_parser = host_entry)]
    add_host: Vec<String>,
}

fn network(name: &str) -> Result<String, &'static str> {
    if name == "host" || name.contains(':') {
        return Err("a sandbox's container needs its own network namespace; \
                    name one of the engine's networks, or use --native to share the host's");
    }
    Ok(name.into())
}

fn host_entry(text: &str) -> Result<String, &'static str> {
    match text.split_once(':') {
        Some((name, address)) if !name.is_empty() && address.parse::<IpAddr>().is_ok() => {
            Ok(text.into())
        }
        _ => Err("write a name and an address, as in db.example.com:192.0.2.1"),
    }
}

/// Runs the workload until its container has been removed, and returns its exit status.
pub async fn run(
    engine: &Engine,
    options: &Options,
    workload: &Workload,
    lease: &Lease,
    started: impl FnOnce(),
) -> Result<u8> {
    let name = format!("agentbox-{}", lease.id);
    let tty = io::stdin().is_terminal() && io::stdout().is_terminal();
    let spec = spec::build(engine, options, workload, lease, tty).await?;
    let reaper = Reaper::spawn(&name)?;
    let status = async {
        engine.create(&name, spec).await?;
        supervise(engine, &name, tty, workload.detached, started).await
    };
    let status = status.await;
    if status.is_err() {
        let _ = engine.remove(&name).await;
    }
    reaper.dismiss();
    status
}

async fn supervise(
    engine: &Engine,
    name: &str,
    tty: bool,
    detached: bool,
    started: impl FnOnce(),
) -> Result<u8> {
    // Asked for first, because the engine forgets the status when it removes the container.
    let mut removal = pin!(tokio::spawn(engine.removal(name)));
    let attachment =
        if detached { None } else { Some(Attachment::open(engine.socket(), name, tty).await?) };
    let mut signals = signals::catch()?;
    let _raw = tty.then(InputMode::raw).transpose().context("cannot set up the terminal")?;
    engine.start(name).await?;
    started();
    if tty {
        engine.resize(name).await;
    }

    let status = loop {
        tokio::select! {
            status = &mut removal => break status??,
            Some(caught) = signals.recv() => match caught.number {
                libc::SIGWINCH if tty => engine.resize(name).await,
                libc::SIGWINCH => {}
                number => engine.signal(name, number).await,
            },
            Some(()) = OptionFuture::from(attachment.as_ref().map(Attachment::reader_gone)) => {
                engine.signal(name, libc::SIGPIPE).await;
            }
        }
    };
    drop(signals);
    if let Some(attachment) = attachment {
        attachment.finish().await;
    }
    Ok(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn networks_that_share_a_namespace_are_refused() {
        for name in ["host", "container:db", "ns:/proc/1/ns/net"] {
            assert!(network(name).is_err(), "{name}");
        }
        assert!(network("project_default").is_ok());
    }

    #[test]
    fn a_host_entry_needs_an_address_of_either_family() {
        assert!(host_entry("db:192.0.2.1").is_ok() && host_entry("db:2001:db8::1").is_ok());
        assert!(host_entry("db").is_err() && host_entry("db:other").is_err());
    }
}
