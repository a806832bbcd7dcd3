//! Named policies, and the examples that use them.

use std::fs;

use agentbox_lab::engine::IMAGE;
use agentbox_lab::fleet::{self, Fleet, set_policy};
use agentbox_lab::prelude::*;
use agentbox_lab::world::echo::{Listener, PORT};
use serde_json::{Value, json};

use crate::gates::AGENT;

#[apply(on_both_engines)]
fn an_unknown_policy_denies_everything_until_it_is_loaded(lab: &Lab) {
    let mut shell = Fleet::start(lab, "allowed.test").shell("box", "-l agentbox.policy=later");
    shell.fetch("allowed.test", 80).unresolved();
    shell.fetch(A, 80).refused();
    assert_eq!((lab.packets.to(A), fleet::flags("box")), (0, vec!["unknown-policy".into()]));

    set_policy("later", "extends: agent");
    ROOT.sh("agentboxctl reload").ok();
    shell.fetch("allowed.test", 80).prints(A);
    assert_eq!(fleet::flags("box"), [""; 0]);
}

#[apply(on_container)]
fn a_reload_takes_all_files_or_none_and_resets_what_it_denies(lab: &Lab) {
    let fleet = Fleet::start(lab, "");
    let listener = Listener::start();
    set_policy("base", &format!("network: {{allow: [{A}]}}"));
    set_policy("agent", &format!("extends: base\nnetwork: {{allow: [{C}]}}"));
    ROOT.sh("agentboxctl reload").ok();
    let mut shell = fleet.shell("box", AGENT);
    let [mut inherited, mut own] = [A, C].map(|address| {
        shell.sh(format!("dial stay {address} {PORT} &>/dev/null &")).ok();
        listener.accept()
    });

    set_policy("base", &format!("network: {{allow: [{B}]}}"));
    set_policy("broken", "network:\n  allow:\n    - allowed.test:http!");
    ROOT.sh("agentboxctl reload").exits(1).complains("/etc/agentbox/policies/broken.yaml:3");
    ROOT.sh("agentboxctl status").shows("PROBLEM").shows("broken.yaml:3");
    ROOT.sh("agentboxctl status --json").shows("broken.yaml:3");
    inherited.echoes();
    shell.fetch(B, 80).refused();

    set_policy("broken", "");
    ALICE.sh("agentboxctl reload").exits(1).complains("root");
    ROOT.sh("agentboxctl reload").ok();
    inherited.is_reset();
    own.echoes();
    shell.fetch(A, 80).refused();
    shell.fetch(B, 80).prints(B);
    ROOT.sh("agentboxctl status --json").shows(r#""problems":[]"#);
}

#[apply(on_container)]
fn a_change_of_policy_outlasts_a_daemon_that_read_it_and_died(lab: &Lab) {
    let mut shell = Fleet::start(lab, &format!("{A}, {B}")).shell("box", AGENT);
    shell.fetch(B, 22).prints(B);
    lab.daemon.kill();
    ROOT.sh("cp -a /var/lib/agentbox/sandboxes /tmp").ok();
    set_policy("agent", &format!("network: {{allow: [{A}]}}"));
    lab.daemon.start();
    lab.daemon.kill();
    ROOT.sh("cp -a /tmp/sandboxes /var/lib/agentbox").ok();
    lab.daemon.start();
    eventually("it follows", || fleet::status("box")["allow"] == json!([A]));
    shell.fetch(A, 80).prints(A);
    shell.fetch(B, 80).refused();
    assert_eq!(lab.packets.to_port(B, 80), 0);
}

#[apply(on_container)]
fn the_compose_example_reaches_its_model_and_its_database_only(lab: &Lab) {
    Fleet::start(lab, "");
    lab.dns.point("api.anthropic.com", [A]);
    set_policy("agent-with-db", include_str!("../../examples/compose/agent-with-db.yaml"));
    let serve = "probe serve 0.0.0.0 5432; probe serve 0.0.0.0 8080; sleep 600";
    let images = json!({ "services": {
        "agent": { "image": IMAGE },
        "db": { "image": IMAGE, "command": ["sh", "-c", serve] },
    }});
    let folder = ROOT.workspace();
    fs::write(folder.join("compose.yaml"), include_str!("../../examples/compose/compose.yaml"))
        .unwrap();
    fs::write(folder.join("compose.override.yaml"), images.to_string()).unwrap();
    ROOT.sh("agentboxctl reload && docker-compose up -d").ok();

    let agent = ROOT.sh("docker-compose ps -q agent").ok();
    let mut agent = Shell::start(ROOT.command("docker").args(["exec", "-i", &agent, "sh"]));
    eventually("the database answers", || agent.fetch("db", 5432).status == 0);
    agent.fetch("db", 8080).refused();
    agent.fetch("api.anthropic.com", 80).prints(A);
    agent.fetch("denied.test", 80).unresolved();
    agent.sh("dig +short +tries=1 @127.0.0.11 denied.test").prints("");
    agent.fetch(B, 80).refused();
    assert_eq!(lab.packets.to(B), 0);
    assert!(!lab.dns.names().contains(&"denied.test".into()));

    ROOT.sh("docker-compose down -t 0").ok();
    lab.expect_no_leftovers();
}

#[apply(on_container)]
fn the_devcontainer_example_is_confined_by_its_run_arguments(lab: &Lab) {
    let fleet = Fleet::start(lab, "");
    lab.dns.point("github.com", [A]);
    set_policy("devcontainer", include_str!("../../examples/devcontainer/devcontainer.yaml"));
    ROOT.sh("agentboxctl reload").ok();
    let mut settings: Value =
        serde_json::from_str(include_str!("../../examples/devcontainer/devcontainer.json"))
            .unwrap();
    let arguments: Vec<String> = serde_json::from_value(settings["runArgs"].take()).unwrap();

    let mut shell = fleet.shell("dev", &arguments.join(" "));
    shell.fetch("github.com", 80).prints(A);
    shell.fetch(B, 80).refused();
    assert_eq!((lab.packets.to(B), fleet::flags("dev")), (0, vec![]));
}
