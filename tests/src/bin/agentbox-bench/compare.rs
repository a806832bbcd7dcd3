//! Comparing subjects. Each has a lab of its own, so that no baseline pays for another's rules.
//! All the labs are up at once and take turns in short bursts, so that they share the machine's moods.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use agentbox_lab::host::Host;
use agentbox_lab::prelude::*;
use anyhow::{Context, Result};
use clap::ValueEnum;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::report::{Comparison, HEADING, Rounds, Row};
use crate::subjects::Subject;
use crate::workloads::{self, Contestant};

/// A subject's lab, seen from outside.
struct Remote {
    child: Child,
    answers: BufReader<ChildStdout>,
    _host: Host,
}

impl Remote {
    fn start(subject: Subject) -> Result<Self> {
        let name = subject.to_possible_value().context("a subject has a name")?;
        let host = Host::claim()?;
        let mut command = host.rerun(["--serve", name.get_name()])?;
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().context("stdout is piped")?);
        Ok(Self { child, answers, _host: host })
    }

    fn run(&mut self, contestant: &Contestant, round: usize) -> Result<Vec<f64>> {
        let order = (contestant.is_outside, format!("ROUND={round}; {}", contestant.script));
        writeln!(
            self.child.stdin.as_ref().context("stdin is piped")?,
            "{}",
            serde_json::to_string(&order)?
        )?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        serde_json::from_str(&answer).with_context(|| format!("`{}` failed", contestant.script))
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}

/// Runs the workloads whose names contain `only`, and prints each as it ends.
pub fn run(rounds: usize, only: &str) -> Result<Vec<Comparison>> {
    let (mut labs, mut comparisons) = (BTreeMap::new(), Vec::new());
    println!("{HEADING}");
    let is_wanted = |name: &str| format!("{name}$").contains(only);
    for workload in workloads::all().into_iter().filter(|workload| is_wanted(workload.name)) {
        let contestants = &workload.contestants;
        let mut results = vec![Rounds::new(); contestants.len()];
        for round in 0..rounds * workload.turns {
            // Each round starts with another, so that none always has the same place.
            for index in (0..contestants.len()).map(|turn| (turn + round) % contestants.len()) {
                let contestant = &contestants[index];
                let lab = match labs.entry(contestant.subject) {
                    Entry::Occupied(lab) => lab.into_mut(),
                    Entry::Vacant(place) => place.insert(Remote::start(contestant.subject)?),
                };
                results[index].push(lab.run(contestant, round)?);
            }
        }
        let rows = contestants
            .iter()
            .zip(&results)
            .map(|(it, rounds)| Row::new(it.name, rounds, &results[0]));
        let comparison = Comparison { work: workload.name.into(), rows: rows.collect() };
        comparison.print();
        comparisons.push(comparison);
    }
    Ok(comparisons)
}

/// Inside a lab: sets a subject up, and runs the scripts that come on stdin.
pub fn serve(subject: Subject) -> Result<()> {
    // On one core a time is the sum of everybody's work, and does not depend on who wakes where.
    let mut core = CpuSet::new();
    core.set(0);
    sched_setaffinity(None, &core)?;
    let lab = Lab::start(subject.backend());
    lab.packets.stop();
    workloads::serve(&lab);
    let mut rig = subject.start(&lab);
    // Once closed connections hold half the ports, each connect spends milliseconds on finding one.
    ROOT.sh("for pid in $(lsns -nt net -o PID); do
            nsenter -n -t $pid sh -c 'echo 256 >/proc/sys/net/ipv4/tcp_max_tw_buckets' || exit
        done")
        .ok();
    for order in io::stdin().lines() {
        let (is_outside, script): (bool, String) = serde_json::from_str(&order?)?;
        let outcome = if is_outside { ROOT.sh(script) } else { rig.shell.sh(script) };
        let durations = outcome.ok().lines().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        println!("{}", serde_json::to_string(&durations)?);
    }
    // The lab's end takes everything with it, much sooner than one by one.
    std::process::exit(0)
}
