//! The commands of `docs/guides/` print what the guides show.

use std::fs;
use std::os::unix::fs::symlink;

use agentbox_lab::cluster::{self, Cluster, Pod};
use agentbox_lab::engine;
use agentbox_lab::files::write;
use agentbox_lab::guide::{Guide, blocks};
use agentbox_lab::paths::{LAB_FILES, SERVICE_CLIENTS};
use agentbox_lab::prelude::*;
use agentbox_lab::world::api::{Api, PORT};

use crate::agents::{model, repository};

pub const AGENT: &str = include_str!("../../../docs/guides/agent.md");
const SERVICE: &str = include_str!("../../../docs/guides/service.md");
const FLEET: &str = include_str!("../../../docs/guides/fleet.md");
const CLUSTER: &str = include_str!("../../../docs/guides/cluster.md");

/// The guides' image, which a lab cannot pull.
const IMAGE: &str = "buildpack-deps:curl";

/// Gives the guides' two sites an address each, and returns that of the one that is denied at first.
fn add_sites(lab: &Lab) -> std::net::IpAddr {
    lab.dns.point("example.com", [numbered(1)]);
    lab.dns.point("example.net", [numbered(2)]);
    numbered(2)
}

/// The real Claude Code runs, with a stand-in for its API.
#[apply(on_native)]
fn an_agent_on_my_machine(lab: &Lab) {
    let (denied, api) = (add_sites(lab), Api::start(model::answer));
    repository();
    symlink(format!("{LAB_FILES}/assets/agent/bin/claude"), "/usr/local/bin/claude").unwrap();
    write(
        "~/.config/agentbox/defaults.yaml",
        format!(
            "credentials: [{{service: anthropic, optional: true, \
             upstream: 'https://allowed.test:{PORT}', from: {{env: ANTHROPIC_API_KEY}}}}]"
        ),
    );
    let run = "agentboxctl run -- ";
    let mut guide =
        Guide::new(ALICE, AGENT).replacing(run, format!("ANTHROPIC_API_KEY=sk-made-up {run}"));

    guide.follow_through("example.net");
    assert_eq!(lab.packets.to(denied), 0);
    guide.follow_through("fix the tests");
    assert!(api.calls().iter().all(|call| call.header("x-api-key") == "sk-made-up"));
    ALICE.sh("cat result").prints("fixed");
    guide.finish();
    ALICE.sh("ls; git log --format=%s").prints("Agentfile\nFirst");
}

#[apply(on_native)]
fn a_service_for_my_program(lab: &Lab) {
    let denied = add_sites(lab);
    let python = format!("{SERVICE_CLIENTS}/venv/bin/python - ");
    Guide::new(ALICE, SERVICE).replacing("python - ", python).finish();
    assert_eq!(lab.packets.to(denied), 0);
}

#[apply(on_container)]
fn a_fleet_on_one_host(lab: &Lab) {
    let denied = add_sites(lab);
    let settings = blocks(FLEET, "json").next().expect("the guide has Docker's settings");
    ROOT.sh("mkdir /etc/docker; echo 'alice:*:20000::::::' >>/etc/shadow
        echo 'alice ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/alice")
        .ok();
    fs::write("/etc/docker/daemon.json", settings.replace("/usr/bin", "/usr/local/bin")).unwrap();
    lab.engine().docker(format!("tag {} {IMAGE}", engine::IMAGE));

    let mut guide = Guide::new(ALICE, FLEET);
    guide.follow_through("example.net");
    assert_eq!(lab.packets.to(denied), 0);
    eventually("the denial is logged", || !Denials::read(ROOT, "").0.is_empty());
    guide.finish();
    lab.expect_no_leftovers();
}

/// Installs the product. A cluster takes long to start, so `cluster::short` lends its own.
pub fn follow_in_a_cluster(lab: &Lab, cluster: &Cluster) {
    let denied = add_sites(lab);
    let pod = Pod::plain(cluster, "shop", "agent").under("agent");
    let mut guide = Guide::new(ROOT, CLUSTER)
        .replacing("-k kubernetes/", format!("-k {}", cluster::OVERLAY))
        .replacing(IMAGE, cluster::IMAGE);

    // The waits are for what happens sooner than a reader can type.
    guide.follow_through("create namespace");
    cluster.eventually("the namespace takes pods", || {
        cluster.get("/api/v1/namespaces/shop/serviceaccounts/default").is_object()
    });
    guide.follow_through("example.net");
    assert_eq!(lab.packets.to(denied), 0);
    cluster.eventually("the denial is an event", || !pod.events("EgressDenied").is_empty());
    guide.follow_through("patch");
    pod.wait_for_policy();
    guide.finish();
}
