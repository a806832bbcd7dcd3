//! What one node's agent asks of the API server.
//!
//! Requests come from the audit log. Bytes are IP packets between the node's own network namespace
//! and the `kubernetes` Service, which kubelet and kube-proxy do not use.

use std::time::Duration;
use std::{array, fs, thread};

use agentbox_lab::cluster::{Cluster, Pod, SYSTEM};
use agentbox_lab::prelude::*;
use anyhow::{Context, Result};
use serde_json::{Value, json};

const COUNTERS: &str = "
    table ip api {
        counter sent {}
        counter received {}
        chain out { type filter hook output priority 0; ct original ip daddr 10.96.0.1 counter name sent; }
        chain in { type filter hook input priority 0; ct original ip daddr 10.96.0.1 counter name received; }
    }";
const POLICY_COUNT: usize = 1000;
/// Long enough to include the renewal of each watch.
const IDLE: Duration = Duration::from_secs(300);
/// For the last packets of one piece of work.
const SETTLING: Duration = Duration::from_secs(2);

pub fn measure(cluster: &Cluster) -> Result<()> {
    cluster.on_node(1, format!("nft '{COUNTERS}'")).ok();
    println!(
        "\n| One node | Requests | Bytes sent | Bytes received | Watches held |\n|---|--:|--:|--:|--:|"
    );
    let restart = || {
        cluster
            .kubectl(format!("delete -n {SYSTEM} pod {}", cluster.agents(1)[0]["metadata"]["name"]))
            .ok();
        cluster.kubectl(format!("rollout status -n {SYSTEM} daemonset")).ok();
    };
    row(cluster, "Start, with 1 policy", restart)?;
    let rules = Vec::from_iter((0..10).map(|number| format!("n{number}.example.test")));
    row(cluster, "A change to a policy of 10 rules", || super::allow(cluster, json!(rules)))?;
    let pod = Pod::plain(cluster, "default", "quiet").under("agent");
    row(cluster, "A pod's start", || drop(pod.clone().create().shell()))?;
    row(cluster, "A denial's event", || drop(pod.shell().fetch(B, 80)))?;
    row(cluster, &format!("Idle for {} s", IDLE.as_secs()), || thread::sleep(IDLE))?;

    let policy = |number| {
        json!({
            "apiVersion": "agentbox.org/v1alpha1",
            "kind": "SandboxPolicy",
            "metadata": { "name": format!("policy-{number}") },
            "spec": { "network": { "allow": rules } },
        })
    };
    let items = Vec::from_iter((1..POLICY_COUNT).map(policy));
    fs::write(
        "/tmp/policies.json",
        json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string(),
    )?;
    cluster.kubectl("apply -f /tmp/policies.json").ok();
    cluster.eventually("every policy has its status", || {
        cluster.list(super::POLICIES).iter().all(|policy| policy["status"].is_object())
    });
    row(cluster, &format!("Start, with {POLICY_COUNT} policies of 10 rules"), restart)
}

fn row(cluster: &Cluster, name: &str, work: impl FnOnce()) -> Result<()> {
    thread::sleep(SETTLING);
    let (before, _) = totals(cluster)?;
    work();
    thread::sleep(SETTLING);
    let (after, watches) = totals(cluster)?;
    let [requests, sent, received] = array::from_fn(|index| after[index] - before[index]);
    println!("| {name} | {requests} | {sent} | {received} | {watches} |");
    Ok(())
}

/// The requests, bytes sent and bytes received so far, and the watches that are open.
fn totals(cluster: &Cluster) -> Result<([u64; 3], u64)> {
    let log = fs::read_to_string("/var/log/audit.log")?;
    let account = format!("system:serviceaccount:{SYSTEM}:agentbox-node");
    let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let entries = Vec::from_iter(entries.filter(|entry| entry["user"]["username"] == account));
    let count = |stage: &str, verb: Option<&str>| {
        let is_wanted =
            |it: &&Value| it["stage"] == stage && verb.is_none_or(|verb| it["verb"] == verb);
        entries.iter().filter(is_wanted).count() as u64
    };
    let bytes = |name| {
        let listing = cluster.on_node(1, format!("nft --json list counter ip api {name}"));
        let listing: Value = serde_json::from_slice(&listing.stdout)?;
        listing["nftables"][1]["counter"]["bytes"].as_u64().context("nft lists no counter")
    };
    let watches =
        count("RequestReceived", Some("watch")) - count("ResponseComplete", Some("watch"));
    Ok(([count("RequestReceived", None), bytes("sent")?, bytes("received")?], watches))
}
