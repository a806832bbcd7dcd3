//! `agentboxctl check`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use agentbox_policies::{Destination, Mode, Moment, Network, Policy, Reason};
use anyhow::Result;

use crate::{
    config::{self, HostCheck, Source},
    credentials,
    policy_flags::{self, PolicyFlags},
    presets,
    terminal::say,
    text_file,
};

/// The exit status for a question that cannot be answered, as for bad usage.
pub const BAD_INPUT: u8 = 2;

#[derive(clap::Args)]
pub struct Args {
    /// The Agentfile [default: the one that `run` would use]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Do not look for an Agentfile
    #[arg(long, conflicts_with = "config")]
    no_agentfile: bool,
    /// Apply this entry of the files' `profiles`
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    #[command(flatten)]
    policy: PolicyFlags,
    /// A name or address; without a port, the question is whether any is open
    #[arg(value_name = "HOST[:PORT]")]
    destination: Destination,
}

pub async fn main(args: &Args) -> Result<u8> {
    let (destination, network) =
        (&args.destination, args.policy.over(from_files(args)?, text_file::read)?);
    let policy = Policy::from(&policy_flags::expand(&network, None, None).await?);
    let verdict = policy.decide(destination, Moment(0));
    let (status, answer) = match verdict {
        Ok(rule) => (0, format!("allowed by the rule {rule}")),
        Err(refusal) => (1, format!("denied ({}): {refusal}", refusal.reason)),
    };
    let _ = writeln!(io::stdout(), "{destination} is {answer}");
    if verdict.is_err_and(|it| it.reason != Reason::DenyRule) && policy.mode() == Mode::Audit {
        say("this policy is in audit mode, which logs the denial and lets the traffic pass");
    }
    Ok(status)
}

/// The network section that `run` would start from.
fn from_files(args: &Args) -> Result<Network> {
    let agentfile =
        args.config.clone().or_else(|| config::nearest().filter(|_| !args.no_agentfile));
    let paths = config::defaults()?.into_iter().chain(agentfile);
    let sources = paths.map(|path| Ok(Source { text: text_file::read(&path)?, path }));
    let sources = sources.collect::<Result<Vec<_>>>()?;
    if sources.is_empty() && args.profile.is_none() {
        return Ok(Network::default());
    }
    let (presets, profile) = (presets::known()?, args.profile.as_deref());
    let settings = config::merge(&sources, profile, &presets, HostCheck::None)?;
    let mut network = settings.network;
    credentials::close_replaced(&settings.credentials, &mut network, &presets);
    let files = Vec::from_iter(sources.iter().map(|it| it.path.to_string_lossy())).join(" and ");
    if args.policy.policy.is_none() {
        say(format_args!("with the rules of {files}"));
        return Ok(network);
    } else if !network.deny.is_empty() {
        say(format_args!("with the deny rules of {files}"));
    }
    Ok(Network { deny: network.deny, ..Network::default() })
}
