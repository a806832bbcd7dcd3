//! What one sandbox's flood costs its neighbour.

use agentbox_lab::prelude::*;
use anyhow::Result;

const ROUNDS: usize = 5;
/// Far more than fit in a measurement, after which the flood is ended.
const COUNT: u32 = 100_000_000;

pub fn measure() -> Result<()> {
    let lab = &Lab::start(Backend::Native);
    lab.packets.stop();
    lab.daemon.start();

    println!("\nA neighbour's lookup of a new name during a flood (median of {ROUNDS} rounds)\n");
    println!("| Flood                  | Idle µs | Flooded µs | Ratio |");
    println!("|------------------------|--------:|-----------:|------:|");
    for (name, flood) in [
        ("denied queries", format!("flood queries {COUNT} denied.test")),
        ("allowed names", format!("flood names {COUNT} example.test")),
        ("DNS connections", format!("flood streams {COUNT}")),
        ("denied connections", format!("dial burst {B} 80 {COUNT}")),
        ("API calls, by its user", format!("flood calls {COUNT}")),
    ] {
        let rounds = (0..ROUNDS).map(|_| round(lab, &flood));
        let mut rounds = rounds.collect::<Result<Vec<_>>>()?;
        rounds.sort_by(|a, b| f64::total_cmp(&(a.1 / a.0), &(b.1 / b.0)));
        let (idle, flooded) = rounds[ROUNDS / 2];
        println!("| {name:<22} | {idle:>7.0} | {flooded:>10.0} | {:>5.2} |", flooded / idle);
    }
    Ok(())
}

/// Microseconds before the flood, and during it.
fn round(lab: &Lab, flood: &str) -> Result<(f64, f64)> {
    let look_up = || {
        let stopwatch = ["stopwatch", "lookup", "300", "example.test"];
        anyhow::Ok(lab.launch("--allow *.example.test").run(&stopwatch).ok().parse::<f64>()? / 1e3)
    };
    let (mut sandbox, mut user) = (lab.sandbox("--allow *.example.test"), lab.unconfined());
    let flooder = if flood.contains("calls") { &mut user } else { &mut *sandbox };
    let idle = look_up()?;
    let pid = flooder.sh(format!("{flood} >/dev/null 2>&1 & echo $!")).ok();
    let flooded = look_up()?;
    // This fails if the flood ended early.
    flooder.sh(format!("! grep -q Z.*zombie /proc/{pid}/status && kill {pid}")).ok();
    sandbox.finish();
    Ok((idle, flooded))
}
