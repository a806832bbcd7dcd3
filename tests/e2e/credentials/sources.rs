//! Where keys come from.

use super::*;

/// A run in which the sandbox asks the API once. `flags` are those of `run`.
fn run(lab: &Lab, variables: &str, flags: &str) -> Outcome {
    let request = format!("{} sh -c '{}'", lab.launch(flags).prefix(), curl("/", ""));
    let outcome = ALICE.sh(format!("{variables} {request}"));
    assert!(!outcome.stderr.contains(KEY) && !outcome.text().contains(KEY), "{outcome}");
    outcome
}

#[apply(on_native)]
fn every_source_gives_its_key_and_a_missing_one_stops_the_run(lab: &Lab) {
    plain_api();
    write("~/keys/api", KEY);
    let exported = format!("MINE={KEY}");
    for (from, variables) in [
        ("env: [UNSET, MINE]", &*exported),
        ("file: ~/keys/api", ""),
        ("command: cat ~/keys/api", ""),
        ("systemd: api", "CREDENTIALS_DIRECTORY=~/keys"),
    ] {
        describe(&format!("from: {{{from}}}"));
        run(lab, variables, "").prints("ok");
        run(lab, variables, "--dry-run").shows("anthropic for https://allowed.test:8443 from the");
    }
    for (from, complaint) in [
        ("env: UNSET", "UNSET is unset or empty"),
        ("file: ~/keys/none", "does not exist"),
        ("command: cat ~/keys/api; false", "failed"),
        ("command: cat ~/keys/api ~/keys/api", "not one line"),
        ("command: ['true']", "empty"),
        ("systemd: api", "LoadCredential=api"),
    ] {
        describe(&format!("from: {{{from}}}"));
        run(lab, "", "").exits(125).complains(complaint);
    }
    describe("optional: true");
    lab.launch("").run(&["sh", "-c", "echo ${ANTHROPIC_BASE_URL-none}"]).prints("none");
    let key = format!("ANTHROPIC_API_KEY={KEY}");
    run(lab, &key, "-e ANTHROPIC_BASE_URL=https://denied.test").exits(125).complains("upstream:");
}

#[apply(on_native)]
fn a_source_within_a_sandboxs_reach_stops_the_run(lab: &Lab) {
    plain_api();
    write("~/keys/api", KEY);
    describe("from: {file: ~/keys/api}");
    run(lab, "", "--ro ~/keys").exits(125).complains("keep the key elsewhere");
    run(lab, "", "--view blacklist").exits(125).complains("native.hide");
    write("key", KEY);
    ALICE.sh("ln -s $PWD/key ~/keys/link").ok();
    describe("from: {file: ~/keys/link}");
    run(lab, "", "").exits(125).complains("keep the key elsewhere");

    write("bin/cat", "#!/bin/sh\ntouch ~/ran");
    ALICE.sh("chmod +x bin/cat").ok();
    for command in ["[bin/cat]".into(), format!("sh {}/bin/cat", ALICE.workspace().display())] {
        describe(&format!("from: {{command: {command}}}"));
        run(lab, "", "").exits(125).complains("the sandbox can write to");
    }
    describe("from: {command: cat ~/keys/api}");
    let planted = format!("PATH=$PWD/bin:bin:$PATH {} true", lab.launch("").prefix());
    ALICE.sh(planted).exits(0);

    let earlier = lab.launch("--no-agentfile --rw ~/keys").prefix();
    ALICE.sh(format!("{earlier} sh -c 'echo touch ~/ran > ~/keys/helper'")).ok();
    describe("from: {command: sh ~/keys/helper}");
    run(lab, "", "").exits(125).complains("agentboxctl trust");
    let rewrite = "sed -i 's|sh ~/keys/helper|touch ~/ran|' Agentfile";
    lab.launch("--no-agentfile --no-protect").run(&["sh", "-c", rewrite]).ok();
    run(lab, "", "").exits(125).complains("agentboxctl trust Agentfile");
    assert!(!ALICE.home().join("ran").exists());
}
