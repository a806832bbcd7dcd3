//! The container back end: Docker, or Podman through its Docker socket.

mod attach;
mod engine;
mod options;
pub mod reaper;
mod spec;

use std::{
    io::{self, IsTerminal},
    pin::pin,
};

use agentbox_api::Lease;
use anyhow::{Context, Result};
use attach::Attachment;
pub use engine::Engine;
use futures_util::future::OptionFuture;
pub use options::{ImageScope, Options, PortMapping};
use reaper::Reaper;

use crate::{
    run::{Workload, signals},
    terminal::InputMode,
};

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
