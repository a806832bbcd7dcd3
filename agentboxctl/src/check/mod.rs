//! `agentboxctl check`.

mod subject;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use agentbox_policies::{
    Host, Mode, Moment, Network, Policy, Reason, RequestRefusal, Rule,
    http::{Request, parse_method},
};
use anyhow::Result;

use self::subject::Subject;
use crate::{
    bounds,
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
    /// The method of the request for a URL [default: GET]
    #[arg(long, value_parser = parse_method)]
    method: Option<String>,
    /// A name, address or URL; without a port, the question is whether any is open
    #[arg(value_name = "HOST[:PORT]|URL")]
    subject: Subject,
}

/// The reason for a denial, and the same in words.
type Denial = (Reason, String);

pub async fn main(args: &Args) -> Result<u8> {
    let request = args.subject.request(args.method.as_deref())?;
    let network = args.policy.over(from_files(args)?, text_file::read)?;
    let policy = Policy::from(&policy_flags::expand(&network, None, None).await?);
    let mut verdict = judge(&policy, &args.subject, request.as_ref());
    if !matches!(verdict, Err((Reason::DenyRule, _))) {
        verdict = judge_bounds(&args.subject, request.as_ref()).and(verdict);
    }
    let (status, answer) = match &verdict {
        Ok(how) => (0, format!("allowed {how}")),
        Err((reason, why)) => (1, format!("denied ({reason}): {why}")),
    };
    let method = request.map(|request| request.method + " ").unwrap_or_default();
    let _ = writeln!(io::stdout(), "{method}{} is {answer}", args.subject);
    let is_only_logged = |it: Denial| !matches!(it.0, Reason::DenyRule | Reason::Ceiling);
    if verdict.is_err_and(is_only_logged) && policy.mode() == Mode::Audit {
        say("this policy is in audit mode, which logs the denial and lets the traffic pass");
    }
    Ok(status)
}

fn judge_bounds(subject: &Subject, request: Option<&Request>) -> Result<(), Denial> {
    let bounds = bounds::read().unwrap_or_else(|error| {
        say(format_args!("warning: the administrator's limits are not counted: {error:#}"));
        None
    });
    match bounds.map(|bounds| judge(&bounds, subject, request)) {
        Some(Err(_)) => Err((Reason::Ceiling, Reason::Ceiling.describe().into())),
        _ => Ok(()),
    }
}

fn judge(policy: &Policy, subject: &Subject, request: Option<&Request>) -> Result<String, Denial> {
    let (to, now) = (&subject.destination, Moment(0));
    let rule = policy.decide(to, now).map_err(|refusal| (refusal.reason, refusal.to_string()))?;
    let Host::Name(name) = &to.host else { return Ok(format!("by the rule {rule}")) };
    let rules = policy.for_requests(name, to.port.unwrap_or(443), &[], now);
    let (Some(request), Some(port)) = (request, to.port) else {
        let rule = rules
            .allow
            .iter()
            .find(|it| it.requests().is_none())
            .filter(|_| rule.requests().is_some())
            .unwrap_or(rule);
        let is_limited = rule.requests().is_some() || !rules.deny.is_empty();
        let limit =
            if is_limited { ", for some requests only; give a URL to check one" } else { "" };
        return Ok(format!("by the rule {rule}{limit}"));
    };
    match rules.judge(request) {
        Ok(()) => {
            let admits =
                |it: &&Rule| it.requests().is_none_or(|it| it.admits(request, &request.method));
            Ok(format!("by the rule {}", rules.allow.iter().find(admits).unwrap_or(rule)))
        }
        Err(RequestRefusal::DenyRule(rule)) => {
            Err((Reason::DenyRule, format!("the deny rule {rule} matches")))
        }
        Err(_) => {
            let (reason, missing) =
                (Reason::UnlistedRequest, Rule::for_request(name, port, request));
            let advice = missing.map(|rule| format!("; {rule} would")).unwrap_or_default();
            Err((reason, format!("{}{advice}", reason.describe())))
        }
    }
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
