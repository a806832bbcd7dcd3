//! What the credential broker adds to a request.

use std::fs;

use agentbox_lab::prelude::*;
use agentbox_lab::world::api::{Api, PORT, reply};
use anyhow::{Result, ensure};

use crate::report::median;

const ROUNDS: usize = 7;
const REQUESTS: usize = 500;

/// One sandbox asks one server both ways in turn, each over a connection that stays open.
pub fn measure() -> Result<()> {
    let mut lab = Lab::start(Backend::Native);
    lab.packets.stop();
    lab.daemon.start();
    Api::start(|_, stream| reply(stream, "200 OK", [b'x'; 1024]));
    let upstream = format!("https://allowed.test:{PORT}");
    let credential = format!("service: anthropic, upstream: '{upstream}', from: {{file: key}}");
    fs::create_dir("/tmp/broker")?;
    fs::write("/tmp/broker/key", "made-up-benchmark-key")?;
    fs::write("/tmp/broker/Agentfile", format!("credentials: [{{{credential}}}]"))?;

    println!("\nA request with a 1 KiB answer (median of {ROUNDS} rounds of {REQUESTS})\n");
    println!("| Back end  | Direct µs | Brokered µs | Added µs |");
    println!("|-----------|----------:|------------:|---------:|");
    for backend in [Backend::Native, Backend::Container] {
        lab.backend = backend;
        let mut sandbox =
            lab.sandbox(format!("-c /tmp/broker/Agentfile -w . --allow allowed.test:{PORT}"));
        let mut round = |_| -> Result<[f64; 3]> {
            let direct = time(&mut sandbox, &upstream)?;
            let brokered = time(&mut sandbox, "$ANTHROPIC_BASE_URL")?;
            Ok([direct, brokered, brokered - direct])
        };
        let rounds = (0..ROUNDS).map(&mut round).collect::<Result<Vec<_>>>()?;
        let [direct, brokered, added] =
            [0, 1, 2].map(|column| median(rounds.iter().map(|round| round[column])));
        let backend = format!("{backend:?}");
        println!("| {backend:<9} | {direct:>9.0} | {brokered:>11.0} | {added:>+8.0} |");
    }
    Ok(())
}

/// The median, in microseconds.
fn time(shell: &mut Shell, base: &str) -> Result<f64> {
    let report = "-o /dev/null -w '%{http_code} %{time_total}\\n'";
    let request = format!("-H \"x-api-key: $ANTHROPIC_API_KEY\" \"{base}/v1/[1-{REQUESTS}]\"");
    let lines = shell.sh(format!("curl -sS {report} {request}")).ok();
    let seconds = lines.lines().filter_map(|line| line.strip_prefix("200 ")?.parse().ok());
    let seconds = Vec::<f64>::from_iter(seconds);
    ensure!(seconds.len() == REQUESTS, "only {} requests succeeded", seconds.len());
    Ok(median(seconds.iter().map(|seconds| seconds * 1e6)))
}
