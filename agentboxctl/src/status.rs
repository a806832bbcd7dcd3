//! `agentboxctl status`.

use std::io::{self, Write};

use agentbox_api::{SandboxId, SandboxStatus, UNMANAGED_FLAG, gvisor::Network};
use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    daemon,
    history::{self, Description, Record, State},
    terminal::readable,
};

const MAX_COMMAND_CHARS: usize = 200;

#[derive(clap::Args, Default)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also list your runs that have ended
    #[arg(short, long)]
    all: bool,
}

pub async fn main(args: Args) -> Result<()> {
    let daemon = daemon::connect().await?;
    let problems = daemon.problems().await.map_err(daemon::explain)?;
    let limitations = daemon.limitations().await.map_err(daemon::explain)?;
    let mut sandboxes = daemon.list().await.map_err(daemon::explain)?;
    sandboxes.sort_by(|a, b| a.started.cmp(&b.started));
    // The daemon's part is worth showing even if the user's history cannot be read.
    let records =
        history::list().or_else(|error| if args.all { Err(error) } else { Ok(Vec::new()) })?;
    let run_of =
        |id: &SandboxId| records.iter().map(|record| &record.run).find(|run| run.id == *id);
    let is_ended = |it: &&Record| !it.is_running() && sandboxes.iter().all(|s| s.id != it.run.id);
    let ended = Vec::from_iter(records.iter().filter(|it| args.all && is_ended(it)));
    let out = &mut io::stdout().lock();
    if args.json {
        let sandboxes = sandboxes.iter().map(|it| with_run(to_json(it), run_of(&it.id)));
        let sandboxes = Vec::from_iter(sandboxes);
        let mut status =
            json!({ "sandboxes": sandboxes, "problems": problems, "limitations": limitations });
        if args.all {
            status["ended"] = ended.into_iter().map(ended_to_json).collect();
        }
        writeln!(out, "{status}")?;
        return Ok(());
    }
    problems.iter().try_for_each(|problem| writeln!(out, "PROBLEM: {problem}\n"))?;
    limitations.iter().try_for_each(|limitation| writeln!(out, "NOTE: {limitation}\n"))?;
    for record in ended {
        write_ended(out, record)?;
    }
    if sandboxes.is_empty() {
        writeln!(out, "No sandbox is running.")?;
    }
    for (index, sandbox) in sandboxes.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        write_text(out, sandbox, run_of(&sandbox.id))?;
    }
    Ok(())
}

/// The type's own serialisation is D-Bus's, which wraps each value in a variant.
fn to_json(sandbox: &SandboxStatus) -> Value {
    json!({
        "id": sandbox.id,
        "name": sandbox.name,
        "owner": sandbox.owner,
        "holder": sandbox.holder,
        "backend": sandbox.backend,
        "gvisor": sandbox.gvisor,
        "mode": sandbox.mode,
        "started": sandbox.started,
        "allow": sandbox.allow,
        "deny": sandbox.deny,
        "inbound": sandbox.inbound.as_deref().unwrap_or_default(),
        "learned": sandbox.learned,
        "lookups": sandbox.lookups,
        "denials": sandbox.denials,
        "lost": sandbox.lost,
        "policy": sandbox.policy,
        "container": sandbox.container,
        "flags": sandbox.flags,
    })
}

/// Only a sandbox's owner has the record of its run.
fn with_run(mut object: Value, run: Option<&Description>) -> Value {
    object["workspace"] = json!(run.map(|run| &run.workspace));
    object["branch"] = json!(run.map(|run| &run.branch));
    object["command"] = json!(run.map(|run| &run.command));
    object["detached"] = json!(run.map(|run| run.is_detached));
    object
}

fn ended_to_json(record: &Record) -> Value {
    let Description { id, name, backend, started, .. } = &record.run;
    let (ended, status) = match record.state() {
        State::Ended(ending) => (Some(ending.time), Some(ending.status)),
        _ => (None, None),
    };
    let object = json!({
        "id": id, "name": name, "backend": backend, "started": started, "ended": ended, "status": status,
    });
    with_run(object, Some(&record.run))
}

fn write_ended(out: &mut impl Write, record: &Record) -> io::Result<()> {
    let Description { id, name, backend, started, .. } = &record.run;
    writeln!(out, "{name} ({id})\n  started  {started:.0}, {backend}")?;
    match record.state() {
        State::Ended(it) => writeln!(out, "  ended    {:.0}, with status {}", it.time, it.status)?,
        _ => writeln!(out, "  ended    without a status: the process that held it was killed")?,
    }
    write_run(out, &record.run)?;
    writeln!(out)
}

fn write_run(out: &mut impl Write, run: &Description) -> io::Result<()> {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@+,".contains(c))
    };
    let quote = |word: &String| if is_plain(word) { word.clone() } else { format!("{word:?}") };
    let mut command = Vec::from_iter(run.command.iter().map(quote)).join(" ");
    if let Some((end, _)) = command.char_indices().nth(MAX_COMMAND_CHARS) {
        command.replace_range(end.., "...");
    }
    writeln!(
        out,
        "  command  {command}{}",
        if run.is_detached { " (in the background)" } else { "" }
    )?;
    writeln!(out, "  folder   {}", readable(&run.workspace))?;
    run.branch.iter().try_for_each(|branch| writeln!(out, "  branch   {}", readable(branch)))
}

fn write_text(
    out: &mut impl Write,
    sandbox: &SandboxStatus,
    run: Option<&Description>,
) -> io::Result<()> {
    let SandboxStatus { id, name, owner, holder, backend, mode, started, .. } = sandbox;
    let SandboxStatus { lookups, denials, lost, .. } = sandbox;
    writeln!(out, "{name} ({id})")?;
    writeln!(out, "  started  {started}, {backend}, by uid {owner}, pid {holder}")?;
    if let Some(network) = sandbox.gvisor {
        let stack = match network {
            Network::Netstack => "its own network stack",
            Network::Hostinet => "the host's network stack",
        };
        writeln!(out, "  kernel   gVisor, on {stack} ({network})")?;
    }
    run.iter().try_for_each(|run| write_run(out, run))?;
    if let (Some(policy), Some(container)) = (&sandbox.policy, &sandbox.container) {
        // A label can hold any text.
        writeln!(out, "  policy   {}, on container {container:.12}", policy.escape_debug())?;
    }
    sandbox.flags.iter().try_for_each(|flag| writeln!(out, "  FLAGGED  {flag}"))?;
    writeln!(out, "  mode     {mode}{}", if mode == "audit" { " (NOT ENFORCING)" } else { "" })?;
    // Its rules and counts are not known.
    if sandbox.flags.iter().any(|flag| flag.starts_with(UNMANAGED_FLAG)) {
        return Ok(());
    }
    if sandbox.allow.is_empty() {
        writeln!(out, "  allow    nothing")?;
    }
    for (label, rules) in [("allow", &sandbox.allow), ("deny", &sandbox.deny)] {
        rules.iter().try_for_each(|rule| writeln!(out, "  {label:8} {rule}"))?;
    }
    sandbox.inbound.iter().flatten().try_for_each(|rule| writeln!(out, "  inbound  {rule}"))?;
    for learned in &sandbox.learned {
        let (address, name, left) = (&learned.address, &learned.name, learned.expires_in);
        writeln!(out, "  learned  {address} for {name}, {left} s left")?;
    }
    writeln!(out, "  counts   {lookups} lookups, {denials} denials, {lost} lost")
}
