//! `agentboxctl exec`: one more command in a running sandbox.

use std::ffi::OsString;

use agentbox_api::Backend;
use anyhow::{Result, bail};

use crate::{container, daemon, native};

#[derive(clap::Args)]
pub struct Args {
    /// Give the command a terminal [default: if stdin and stdout are terminals]
    #[arg(long, overrides_with = "no_tty")]
    tty: bool,
    /// Give the command no terminal
    #[arg(long)]
    no_tty: bool,
    /// The sandbox's name or id
    sandbox: String,
    /// The command and its arguments
    #[arg(trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
}

pub async fn main(args: Args) -> Result<u8> {
    let daemon = daemon::connect().await?;
    let sandbox = daemon::find(&daemon, &args.sandbox).await?;
    if let Some(container) = &sandbox.container {
        bail!("the engine started this sandbox; use `docker exec {container:.12}` or Podman's");
    }
    let tty = args.tty || !args.no_tty && native::have_terminal();
    match sandbox.backend {
        Backend::Native => native::enter::exec(&daemon, &sandbox, &args.command, tty).await,
        Backend::Container => container::exec(&sandbox.id, &args.command, tty).await,
    }
}
