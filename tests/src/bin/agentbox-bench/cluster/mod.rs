//! A Kubernetes cluster of one node.

mod api_load;

use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use agentbox_lab::cluster::{Cluster, IMAGE, Pod};
use agentbox_lab::paths::CLUSTER_FILES;
use agentbox_lab::prelude::*;
use agentbox_lab::wait::PATIENCE;
use agentbox_lab::world::{self, echo::PORT};
use anyhow::{Context, Result, ensure};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use serde_json::{Value, json};

use crate::report::{Comparison, HEADING, Rounds, Row, quantile};

const PODS: &str = "/api/v1/namespaces/default/pods";
const POLICIES: &str = "/apis/agentbox.org/v1alpha1/namespaces/default/sandboxpolicies";

pub fn measure(rounds: usize) -> Result<()> {
    let lab = Lab::start(Backend::Native);
    lab.packets.stop();
    let cluster = Cluster::start(1);
    cluster.install();
    let listener = world::enter(|| TcpListener::bind(("0.0.0.0", PORT)))?;
    set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE))?;
    cluster.set_policy("default", "agent", format!("{{allow: [{A}]}}"));

    compare_starts(&cluster, &listener, rounds)?;
    time_changes(&cluster, &listener, rounds)?;
    api_load::measure(&cluster)
}

/// A shell command that calls the API with curl, since kubectl's own start would blur the times.
fn call(path: &str, flags: &str) -> String {
    format!(". {CLUSTER_FILES}/scripts/settings; api '{path}' {flags}")
}

fn allow(cluster: &Cluster, rules: Value) {
    let patch = json!({ "spec": { "network": { "allow": rules } } });
    let flags = format!("-X PATCH -H 'Content-Type: application/merge-patch+json' -d '{patch}'");
    cluster.sh(call(&format!("{POLICIES}/agent"), &flags)).ok();
}

fn compare_starts(cluster: &Cluster, listener: &TcpListener, rounds: usize) -> Result<()> {
    let command = json!(["dial", "stay", A, PORT.to_string()]);
    let main = json!([{ "name": "main", "image": IMAGE, "command": command }]);
    let mut results: [[Rounds; 2]; 2] = Default::default();
    for round in 0..rounds {
        for index in [round % 2, 1 - round % 2] {
            let pod = Pod::plain(cluster, "default", &format!("start-{round}-{index}"));
            let pod = pod.with("containers", main.clone()).with("restartPolicy", json!("Never"));
            let times = time_start(&if index == 0 { pod } else { pod.under("agent") }, listener)?;
            for (result, time) in results.iter_mut().zip(times) {
                result[index].push(vec![time.as_nanos() as f64]);
            }
        }
    }
    println!("\n{HEADING}");
    for (until, result) in ["its first connection", "the phase Running"].iter().zip(&results) {
        let rows = ["no class", "agentbox"].into_iter().zip(result);
        let rows = rows.map(|(name, rounds)| Row::new(name, rounds, &result[0])).collect();
        Comparison { work: format!("A pod, from its creation to {until}"), rows }.print();
    }
    Ok(())
}

/// The times until the pod connects and until the API server has it as running.
fn time_start(pod: &Pod, listener: &TcpListener) -> Result<[Duration; 2]> {
    // kubelet looks at its containers once a second, and the rounds must not fall in step with that.
    thread::sleep(Duration::from_secs(1).mul_f64(rand::random()));
    let watch =
        call(&format!("{PODS}?watch=1&fieldSelector=metadata.name={}", pod.name), "-N -m 60");
    let watch = format!("{watch} | grep -m 1 --line-buffered '\"phase\":\"Running\"'");
    let mut watch = ROOT.command("sh").args(["-c", &watch]).stdout(Stdio::piped()).spawn()?;
    let mut running = BufReader::new(watch.stdout.take().context("stdout is piped")?);

    let start = Instant::now();
    let (connection, connected, is_running) = thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            running
                .read_line(&mut String::new())
                .is_ok_and(|read| read > 0)
                .then(|| start.elapsed())
        });
        pod.cluster.sh(call(PODS, &format!("--json '{}'", pod.manifest))).ok();
        (listener.accept(), start.elapsed(), watcher.join().ok().flatten())
    });
    drop(connection.context("the pod never connected")?);
    pod.cluster.kubectl(format!("delete pod {}", pod.name)).ok();
    watch.wait()?;
    Ok([connected, is_running.context("the pod never ran")?])
}

/// From the start of the call that changes a policy, until a pod connects or loses its connection.
fn time_changes(cluster: &Cluster, listener: &TcpListener, rounds: usize) -> Result<()> {
    let script =
        format!("for i in $(seq 20000); do dial stay {C} {PORT}; sleep 0.01; done &>/dev/null");
    Pod::plain(cluster, "default", "dialler")
        .under("agent")
        .running(script)
        .create()
        .wait_until_ready();
    let (mut opened, mut closed) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let start = Instant::now();
        allow(cluster, json!([A, C]));
        let (mut connection, _) = listener.accept().context("the new rule had no effect")?;
        opened.push(start.elapsed().as_secs_f64() * 1e3);

        let start = Instant::now();
        allow(cluster, json!([A]));
        let ended = connection.read(&mut [0]).map_err(|error| error.kind());
        ensure!(
            ended == Err(std::io::ErrorKind::ConnectionReset),
            "the connection lasted: {ended:?}"
        );
        closed.push(start.elapsed().as_secs_f64() * 1e3);
    }
    cluster.kubectl("delete pod dialler").ok();
    println!("\n| From a policy's change until | Median ms | Longest ms |\n|---|--:|--:|");
    for (until, times) in
        [("a new rule lets a pod connect", opened), ("a removed one ends its connection", closed)]
    {
        let [median, longest] = [0.5, 1.0].map(|fraction| quantile(times.clone(), fraction));
        println!("| {until} | {median:.0} | {longest:.0} |");
    }
    Ok(())
}
