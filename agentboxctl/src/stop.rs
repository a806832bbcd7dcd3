//! `agentboxctl stop`.

use std::time::Duration;

use agentbox_api::Error;
use anyhow::Result;
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};

use crate::{daemon, when};

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name or id
    sandbox: String,
    /// How long the workload has to end before it is killed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = when::duration)]
    grace: Duration,
}

pub async fn main(args: Args) -> Result<()> {
    let daemon = daemon::connect().await?;
    let sandbox = daemon::find(&daemon, &args.sandbox).await?;
    let id = sandbox.id.as_str();
    let holder = i32::try_from(sandbox.holder).ok().and_then(Pid::from_raw);
    // A sandbox ends with its holder, so finding it again shows that the pid was not reused.
    if let Some(holder) = holder.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok())
        && daemon::find(&daemon, id).await.is_ok()
        && pidfd_send_signal(&holder, Signal::TERM).is_ok()
    {
        let grace = args.grace.try_into()?;
        retry_on_intr(|| poll(&mut [PollFd::new(&holder, PollFlags::IN)], Some(&grace)))?;
    }
    match daemon.remove(id).await {
        Ok(()) | Err(Error::NotFound(_)) => Ok(()),
        Err(error) => Err(daemon::explain(error)),
    }
}
