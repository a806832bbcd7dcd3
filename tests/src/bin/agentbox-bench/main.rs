//! Measures what agentbox costs beside no firewall and beside its peers.

mod broker;
mod cluster;
mod compare;
mod floods;
mod gvisor;
mod redaction;
mod report;
mod requests;
mod scale;
mod service;
mod solo;
mod subjects;
mod workloads;

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use agentbox_lab::host::{self, Contents, Host};
use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

/// Measures what agentbox costs beside no firewall and beside its peers. Needs root.
#[derive(Parser)]
struct Options {
    /// What to measure; by default everything.
    #[arg(value_enum)]
    parts: Vec<Part>,
    /// How many turns each subject of a comparison gets.
    #[arg(long, default_value_t = 25, value_parser = clap::value_parser!(u8).range(1..=25))]
    rounds: u8,
    /// Make only the comparisons whose names contain this, in which `$` is the end.
    #[arg(long, default_value = "")]
    only: String,
    /// Write the comparisons to this file as JSON, and beside it as an SVG chart.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    service: service::Size,
    /// Inside a lab: be this subject.
    #[arg(long, hide = true)]
    serve: Option<subjects::Subject>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// agentbox beside its peers
    Compare,
    /// What has no peer, such as denials
    Solo,
    /// Memory, restart and leaks with many sandboxes
    Scale,
    /// A neighbour's lookups during a flood
    Floods,
    /// A request through the credential broker, beside a direct one
    Broker,
    /// Requests and downloads under a request rule, beside a plain rule and mitmproxy
    Requests,
    /// How long a redacted file that the host replaces stays visible
    Redaction,
    /// The execution service, beside Docker
    Service,
    /// A start and a connect under gVisor, beside plain runsc
    Gvisor,
    /// A pod's start, a change of its policy, and what a node asks of the API server
    Cluster,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(subject) = options.serve {
        return compare::serve(subject);
    }
    for &part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        match (part, host::is_inside()) {
            (Part::Compare, _) => compare_all(&options)?,
            (Part::Solo, true) => solo::measure()?,
            (Part::Scale, true) => scale::measure()?,
            (Part::Floods, true) => floods::measure()?,
            (Part::Broker, true) => broker::measure()?,
            (Part::Requests, true) => requests::measure(options.rounds.into())?,
            (Part::Redaction, true) => redaction::measure()?,
            (Part::Service, true) => service::measure(options.rounds.into(), options.service)?,
            (Part::Gvisor, true) => gvisor::measure(options.rounds.into())?,
            (Part::Cluster, true) => cluster::measure(options.rounds.into())?,
            (_, false) => {
                let contents =
                    if part == Part::Cluster { Contents::Cluster } else { Contents::Clients };
                let (host, name) =
                    (Host::claim_with(contents)?, format!("{part:?}").to_lowercase());
                let arguments = [
                    name.clone(),
                    format!("--rounds={}", options.rounds),
                    format!("--sessions={}", options.service.sessions),
                    format!("--stream-mib={}", options.service.stream_mib),
                ];
                ensure!(
                    host.rerun(arguments)?.stdin(Stdio::null()).status()?.success(),
                    "{name} failed"
                );
            }
        }
    }
    Ok(())
}

fn compare_all(options: &Options) -> Result<()> {
    let comparisons = compare::run(options.rounds.into(), &options.only)?;
    if let Some(path) = &options.json {
        fs::write(path, serde_json::to_string_pretty(&comparisons)? + "\n")?;
        let read_back: Vec<_> = serde_json::from_slice(&fs::read(path)?)?;
        fs::write(path.with_extension("svg"), report::chart(&read_back))?;
    }
    Ok(())
}
