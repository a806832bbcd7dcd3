//! What only agentbox does, and so has no baseline: explaining denials, and searching their log.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::Instant;

use agentbox_lab::prelude::*;
use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};

const ENTRIES: i64 = 1_000_000;

pub fn measure() -> Result<()> {
    let mut lab = Lab::start(Backend::Native);
    lab.packets.stop();
    lab.daemon.start();

    println!("\nA denial, until its line can be read (median of 1,000)\n");
    println!("| Back end  | Connect µs | Lookup µs |\n|-----------|-----------:|----------:|");
    for backend in [Backend::Native, Backend::Container] {
        lab.backend = backend;
        let mut sandbox = lab.sandbox("");
        let mut time =
            |work| sandbox.sh(format!("stopwatch {work}")).ok().parse::<f64>().map(|ns| ns / 1e3);
        let connect = time(format!("denied-connect 1000 {B} 80"))?;
        let lookup = time("denied-lookup 1000 denied.test".into())?;
        println!("| {:<9} | {connect:>10.0} | {lookup:>9.0} |", format!("{backend:?}"));
    }
    search_the_log(&lab)
}

/// One sandbox has all the entries, an entry a second, so no file can be passed over by its name.
fn search_the_log(lab: &Lab) -> Result<()> {
    let launch = lab.launch("");
    launch.run(&["probe", "tcp", "denied.test", "80"]).unresolved();
    let path = ROOT.sh("ls -t /var/log/agentbox/*/*.jsonl | head -n 1").ok();
    let sample = fs::read_to_string(&path)?;
    let (header, entries) = sample.split_once('\n').context("the log has no header")?;
    let entry = entries.lines().next().context("the log is empty")?;
    let fields: serde_json::Value = serde_json::from_str(entry)?;
    let field = |name: &str| fields[name].as_str().context("a field is missing");

    let mut log = BufWriter::new(File::create(&path)?);
    writeln!(log, "{header}")?;
    let (now, first, last) = (Timestamp::now(), field("time")?, field("last")?);
    for age in (0..ENTRIES).rev() {
        let time = (now - SignedDuration::from_secs(age)).to_string();
        writeln!(log, "{}", entry.replace(first, &time).replace(last, &time))?;
    }
    log.flush()?;

    println!("\n`deny-log --sandbox NAME` over a million entries of that sandbox\n");
    println!(
        "| Flags        | Entries | Seconds | Peak MiB |\n|--------------|--------:|--------:|---------:|"
    );
    for flags in ["--since 1h", "--since 30d"] {
        let started = Instant::now();
        let command = format!("agentboxctl deny-log --sandbox {} {flags}", field("sandbox")?);
        let outcome = ALICE.sh(format!("/usr/bin/time -f %M {command} | wc -l"));
        let (seconds, entries) = (started.elapsed().as_secs_f64(), outcome.ok());
        ensure!(entries != "0", "{outcome}");
        let peak = outcome.stderr.trim().parse::<f64>()? / 1024.0;
        println!("| {flags:<12} | {entries:>7} | {seconds:>7.2} | {peak:>8.1} |");
    }
    Ok(())
}
