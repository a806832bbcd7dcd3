//! A sandbox under gVisor, beside a container of plain runsc in the same network mode.

use std::fs;

use agentbox_lab::engine::IMAGE;
use agentbox_lab::prelude::*;
use anyhow::{Context, Result};
use serde_json::json;

use crate::report::{Comparison, HEADING, Rounds, Row};
use crate::workloads;

const CONNECT: &str = "EACH=1 stopwatch connect 100 n0.example.test 7";

pub fn measure(rounds: usize) -> Result<()> {
    let runsc =
        |network| json!({ "path": "runsc", "runtimeArgs": [format!("--network={network}")] });
    let runtimes =
        json!({ "runtimes": { "hostinet": runsc("host"), "netstack": runsc("sandbox") } });
    fs::create_dir_all("/etc/docker")?;
    fs::write("/etc/docker/daemon.json", runtimes.to_string())?;
    let mut lab = Lab::start(Backend::Container);
    lab.uses_gvisor = true;
    lab.packets.stop();
    lab.daemon.start();
    workloads::serve(&lab);

    let mut ours = lab.sandbox("--allow n0.example.test:7");
    let status = ours.launch.status();
    let mode = status["gvisor"].as_str().context("the sandbox is not under gVisor")?;
    let plain = format!("docker run --rm --runtime {mode}");
    let mut theirs =
        Shell::start(ALICE.command("sh").args(["-c", &format!("{plain} -i {IMAGE} sh")]));
    let starts = [format!("{plain} {IMAGE}"), lab.launch("").prefix()];

    println!("\n{HEADING}");
    compare(format!("Start to exit of `true`, {mode}"), rounds, |index| {
        ALICE.sh(format!("load start 1 {} true", starts[index])).ok()
    })?;
    compare(format!("New TCP connection, {mode}"), rounds * 4, |index| {
        if index == 0 { theirs.sh(CONNECT) } else { ours.sh(CONNECT) }.ok()
    })
}

/// `time` prints durations in nanoseconds, of plain runsc for 0 and of agentbox for 1.
fn compare(work: String, rounds: usize, mut time: impl FnMut(usize) -> String) -> Result<()> {
    let mut results = [Rounds::new(), Rounds::new()];
    for round in 0..rounds {
        for index in [round % 2, 1 - round % 2] {
            results[index].push(time(index).lines().map(str::parse).collect::<Result<_, _>>()?);
        }
    }
    let rows = ["plain runsc", "agentbox"].into_iter().zip(&results);
    let rows = rows.map(|(name, rounds)| Row::new(name, rounds, &results[0])).collect();
    Comparison { work, rows }.print();
    Ok(())
}
