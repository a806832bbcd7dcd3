//! Measures what agentbox costs beside no firewall.
//!
//! Every subject gets a new lab in every round, so that no baseline pays for another's rules.

mod report;
mod solo;
mod subjects;
mod workloads;

use std::process::Stdio;

use agentbox_lab::Lab;
use agentbox_lab::host::Host;
use anyhow::{Result, ensure};
use clap::Parser;

use report::Sample;
use subjects::{SUBJECTS, Subject};
use workloads::WORKLOADS;

/// Measures what agentbox costs beside no firewall. Needs root.
#[derive(Parser)]
struct Options {
    /// How often to measure each subject.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Inside a lab: measure the subject with this index, and print its sample.
    #[arg(long, hide = true)]
    measure: Option<usize>,
    /// Inside a lab: make the measurements that have no peer, and print them.
    #[arg(long, hide = true)]
    solo: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(index) = options.measure {
        println!("{}", serde_json::to_string(&measure(&SUBJECTS[index])?)?);
        return Ok(());
    }
    if options.solo {
        return solo::measure();
    }
    let rounds = (0..options.rounds.into()).map(|number| {
        eprintln!("round {} of {}", number + 1, options.rounds);
        run_round(number)
    });
    report::print(&rounds.collect::<Result<Vec<_>>>()?);
    let solo = Host::claim()?;
    ensure!(
        solo.rerun(["--solo"])?.stdin(Stdio::null()).status()?.success(),
        "a measurement failed"
    );
    Ok(())
}

/// Each round starts with another subject, so that none always has the same place.
fn run_round(number: usize) -> Result<Vec<Sample>> {
    let mut samples = vec![Sample::new(); SUBJECTS.len()];
    for index in (0..SUBJECTS.len()).map(|turn| (turn + number) % SUBJECTS.len()) {
        let host = Host::claim()?;
        let output = host.rerun([format!("--measure={index}")])?.stdin(Stdio::null()).output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "measuring `{}` failed:\n{log}", SUBJECTS[index].name);
        samples[index] = serde_json::from_slice(&output.stdout)?;
    }
    Ok(samples)
}

fn measure(subject: &Subject) -> Result<Sample> {
    let lab = Lab::start(subject.backend);
    lab.packets.stop();
    let mut shell = (subject.start)(&lab);
    let durations = WORKLOADS.iter().map(|workload| {
        (workload.prepare)();
        Ok(shell.sh(workload.script).ok().parse()?)
    });
    durations.collect()
}
