//! What a request rule costs its own host, beside mitmproxy, and what it costs the other hosts.

use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;

use agentbox_lab::paths::LAB_FILES;
use agentbox_lab::prelude::*;
use agentbox_lab::world::api::{Call, reply};
use agentbox_lab::world::sites::Sites;
use anyhow::{Result, ensure};

use crate::report::{Comparison, HEADING, Rounds, Row, median};

const INSPECTED: &str = "allowed.test";
const PLAIN: &str = "n1.example.test";
const SMALL_BYTES: usize = 1 << 10;
const DOWNLOAD_BYTES: usize = 128 << 20;
const PROXY_PORT: u16 = 8888;
const PROXY_CERTIFICATE: &str = "/tmp/mitmproxy/mitmproxy-ca-cert.pem";

/// What one curl does in a round.
#[derive(Clone, Copy)]
struct Work {
    name: &'static str,
    flags: &'static str,
    scheme: &'static str,
    path: &'static str,
    bytes: usize,
    count: usize,
}

const REQUEST: Work = Work {
    name: "request on an open connection",
    flags: "--http1.1",
    scheme: "https",
    path: "small",
    bytes: SMALL_BYTES,
    count: 300,
};
const DOWNLOAD: Work =
    Work { name: "download of 128 MiB", path: "large", bytes: DOWNLOAD_BYTES, count: 1, ..REQUEST };
/// Without TLS, whose handshake would hide the rest.
const CONNECT: Work = Work {
    name: "connect and request",
    flags: "-H 'Connection: close'",
    scheme: "http",
    ..REQUEST
};

/// A way to the server: its name, the index of its shell, and further flags for curl.
type Way<'a> = (&'a str, usize, &'a str);

/// The download comes from one buffer, so that the server only encrypts.
fn answer(call: &Call, stream: &mut dyn Write) -> io::Result<()> {
    if !call.target.starts_with("/large") {
        return reply(stream, "200 OK", [b'x'; SMALL_BYTES]);
    }
    let block = vec![b'x'; 256 << 10];
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {DOWNLOAD_BYTES}\r\n\r\n");
    stream.write_all(head.as_bytes())?;
    (0..DOWNLOAD_BYTES / block.len()).try_for_each(|_| stream.write_all(&block))
}

pub fn measure(rounds: usize) -> Result<()> {
    let mut lab = Lab::start(Backend::Native);
    lab.packets.stop();
    lab.daemon.start();
    Sites::start(&lab.web, answer);
    let _proxy = start_mitmproxy();
    let proxied = format!("-x {LOOPBACK}:{PROXY_PORT} --cacert {PROXY_CERTIFICATE}");

    for backend in [Backend::Native, Backend::Container] {
        lab.backend = backend;
        let sandbox = |rule: &str| {
            let policy = lab.policy(format!("network: {{allow: [{PLAIN}, {rule}]}}"));
            Shell::start(&mut lab.launch(policy).command(&["sh"]))
        };
        let mut shells = [
            sandbox(INSPECTED),
            sandbox(&format!("{{host: {INSPECTED}, methods: [GET], paths: [/small, /large]}}")),
            Shell::start(&mut ALICE.command("sh")),
        ];
        let mut compare = |work, host, ways: &[Way]| compare(&mut shells, rounds, work, host, ways);
        println!("\nRequest rules, {backend:?} back end ({rounds} rounds)\n\n{HEADING}");

        let ways = [
            ("a plain rule", 0, ""),
            ("a request rule", 1, ""),
            ("a request rule, HTTP/2", 1, "--http2"),
            ("mitmproxy, no sandbox", 2, &proxied),
        ];
        let requests = compare(REQUEST, INSPECTED, &ways)?;
        let downloads = compare(DOWNLOAD, INSPECTED, &ways)?;
        let ways = [("plain rules only", 0, ""), ("beside a request rule", 1, "")];
        for work in [CONNECT, REQUEST, DOWNLOAD] {
            compare(work, PLAIN, &ways)?;
        }

        let added = paired(&requests[1], &requests[0], |own, plain| own - plain) / 1e3;
        let speed = paired(&downloads[1], &downloads[3], |own, proxy| proxy / own);
        println!("\nA request rule adds {added:.0} µs to a request (target: under 300).");
        println!("Its download is {speed:.1} times as fast as mitmproxy's (target: 3).");
    }
    Ok(())
}

/// It verifies the server as the broker does, and streams every body.
fn start_mitmproxy() -> Process {
    let flags = format!(
        "--quiet --listen-host {LOOPBACK} --listen-port {PROXY_PORT} --set confdir=/tmp/mitmproxy \
         --set stream_large_bodies=1 --set ssl_verify_upstream_trusted_ca={LAB_FILES}/assets/ca.pem"
    );
    let proxy = Process::spawn(ALICE.command("mitmdump").args(flags.split_whitespace()));
    eventually("mitmproxy listens", || {
        Path::new(PROXY_CERTIFICATE).exists() && TcpStream::connect((LOOPBACK, PROXY_PORT)).is_ok()
    });
    proxy
}

/// Gives the ways turns, prints their rows, and returns their durations. The first is the baseline.
fn compare(
    shells: &mut [Shell],
    rounds: usize,
    work: Work,
    host: &str,
    ways: &[Way],
) -> Result<Vec<Rounds>> {
    let mut durations = vec![Rounds::new(); ways.len()];
    for round in 0..rounds {
        // No way always runs first, or always after the same other.
        for way in (0..ways.len()).map(|turn| (turn + round) % ways.len()) {
            let (_, shell, flags) = ways[way];
            durations[way].push(time(&mut shells[shell], work, host, flags)?);
        }
    }
    let rows = ways.iter().zip(&durations).map(|(way, own)| Row::new(way.0, own, &durations[0]));
    let whose = if host == PLAIN { "Another host" } else { "The rule's host" };
    Comparison { work: format!("{whose}: {}", work.name), rows: rows.collect() }.print();
    Ok(durations)
}

/// The duration of each request in nanoseconds, from the end of the lookup.
fn time(shell: &mut Shell, work: Work, host: &str, more: &str) -> Result<Vec<f64>> {
    let Work { flags, scheme, path, bytes, count, .. } = work;
    let report = "-w '%{http_code} %{size_download} %{time_namelookup} %{time_total}\\n'";
    let url = format!("'{scheme}://{host}/{path}/[1-{count}]'");
    let lines = shell.sh(format!("curl -sS -o /dev/null {report} {flags} {more} {url}")).ok();
    let duration = |line: &str| {
        let (lookup, total) = line.strip_prefix(&format!("200 {bytes} "))?.split_once(' ')?;
        Some((total.parse::<f64>().ok()? - lookup.parse::<f64>().ok()?) * 1e9)
    };
    let durations = Vec::from_iter(lines.lines().filter_map(duration));
    ensure!(durations.len() == count, "only {} requests to {url} succeeded", durations.len());
    Ok(durations)
}

/// The median of what `combine` makes of two ways' medians in each round.
fn paired(first: &Rounds, second: &Rounds, combine: fn(f64, f64) -> f64) -> f64 {
    let middle = |round: &Vec<f64>| median(round.iter().copied());
    median(first.iter().zip(second).map(|(a, b)| combine(middle(a), middle(b))))
}
