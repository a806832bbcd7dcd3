//! A thousand sandboxes at once, and ten thousand one after another.

use std::fs;
use std::time::Instant;

use agentbox_lab::prelude::*;
use agentbox_lab::sandbox::running;
use anyhow::{Context, Result, ensure};

use crate::subjects::crowd;

const CROWD: usize = 1000;
const STARTS: usize = 10_000;

pub fn measure() -> Result<()> {
    let lab = Lab::start(Backend::Native);
    lab.packets.stop();
    lab.daemon.start();
    let kibibytes = |file: &str, field: &str| -> Result<f64> {
        let text = fs::read_to_string(file)?;
        let value =
            text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(value.with_context(|| format!("{file} has no {field}"))?.parse()?)
    };
    let resident = || kibibytes(&format!("/proc/{}/status", lab.daemon.pid()), "VmRSS:");
    let kernel = || {
        anyhow::Ok(
            kibibytes("/proc/meminfo", "SUnreclaim:")? + kibibytes("/proc/meminfo", "Percpu:")?,
        )
    };
    println!("\n| At scale | |\n|---|--:|");
    let idle = (resident()?, kernel()?);
    println!("| The daemon's resident memory, idle | {:.1} MiB |", idle.0 / 1024.0);

    let mut probe = lab.sandbox("--allow allowed.test");
    let others = crowd(&lab, CROWD - 1);
    ensure!(running(ALICE).len() == CROWD);
    let each = |now: f64, before: f64| (now - before) / CROWD as f64;
    println!(
        "| What each of 1,000 native sandboxes adds to that | {:.0} KiB |",
        each(resident()?, idle.0)
    );
    println!(
        "| Unreclaimable kernel memory for each, its four processes and their mounts included | {:.0} KiB |",
        each(kernel()?, idle.1)
    );

    lab.daemon.kill();
    let killed = Instant::now();
    lab.daemon.start();
    probe.dig("+short allowed.test").prints(A);
    println!(
        "| Restart with 1,000 sandboxes, until a lookup is answered | {:.2} s |",
        killed.elapsed().as_secs_f64()
    );
    drop((probe, others));
    lab.expect_no_leftovers();

    // The killed holders' connections are closed by now, so the counts are at rest.
    agentbox_lab::churn::run(&lab, STARTS);
    println!(
        "| Descriptors, pins, map entries, rules and cgroups gained in 10,000 starts and stops | 0 |"
    );
    Ok(())
}
