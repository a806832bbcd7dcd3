//! `agentboxctl exec`: one more command in a running sandbox.

use std::ffi::OsString;

use agentbox_api::Backend;
use anyhow::Result;

use crate::{daemon, native, run};

#[derive(clap::Args)]
pub struct Args {
    /// Set a variable for the command; NAME alone passes yours on
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = run::variable)]
    env: Vec<(String, String)>,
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
    let tty = (args.tty || args.no_tty).then_some(args.tty);
    match sandbox.backend {
        Backend::Native => {
            native::enter::exec(&daemon, &sandbox, &args.command, &args.env, tty).await
        }
        Backend::Container => anyhow::bail!("use `docker exec agentbox-{}`", sandbox.id),
    }
}
