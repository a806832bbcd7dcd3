//! Images from a build script, and the user's account in them.

use std::fs;

use agentbox_lab::files::agentfile;
use agentbox_lab::prelude::*;
use agentbox_lab::users::User;

const INSTALLER: &str = r#"
agent:
  build_script: |
    echo "installing as $(id -un)"
    mkdir -p /home/agent/.local/bin
    printf '#!/bin/sh\necho tool >> /home/agent/.local/log; cat /home/agent/.local/log' > /home/agent/.local/bin/tool
    chmod 700 /home/agent/.local/bin/tool
    chown -R agent /home/agent
"#;

fn user_1234() -> User {
    ROOT.sh("echo dana:x:1234:1234::/home/dana:/bin/sh >> /etc/passwd
        echo dana:x:1234: >> /etc/group
        sed -i 's/alice,bob/&,dana/' /etc/group
        mkdir -p /home/dana/project && chown -R dana:dana /home/dana")
        .ok();
    User { name: "dana", id: 1234 }
}

#[apply(on_both_engines)]
fn any_uid_edits_commits_and_has_a_home_with_the_scripts_tools(lab: &Lab) {
    let dana = user_1234();
    dana.sh("git init -q && echo old > private && chmod 600 private && mkdir /tmp/tool").ok();
    let settings = "
workspace: {mount_point: /src}
mounts: [{source: /tmp/tool, target: ~/.config/tool, readonly: true}]
container: {readonly_root: true}";
    let mut sandbox = lab.launch(agentfile(&format!("{INSTALLER}{settings}"))).by(dana).start();

    sandbox
        .sh("echo $(id -u) $(id -un) $(id -gn) $HOME $PWD")
        .prints("1234 agent agent /home/agent /src");
    sandbox.sh("tool").prints("tool");
    sandbox.sh("git config --global user.name D && git config --global user.email d@lab.test").ok();
    sandbox.sh("echo new > private && git add private && git commit -qm edit && touch made").ok();
    sandbox.sh("touch ~/.config/other /tmp/scratch").ok();
    sandbox.sh("touch ~/.config/tool/x").fails().complains("Read-only");
    sandbox.sh("touch /x").fails().complains("Read-only");
    sandbox.finish();

    dana.sh("git show HEAD:private && stat -c %u:%g made").prints("new\n1234:1234");
    assert_eq!(lab.engine().docker("volume ls -q"), "");
}

#[apply(on_container)]
fn a_kept_home_outlasts_the_run_and_hides_none_of_the_scripts_tools(lab: &Lab) {
    let flags = agentfile(&format!("{INSTALLER}  persist_home: true"));
    lab.launch(flags).run(&["sh", "-c", "tool > ~/login"]).ok();
    lab.launch(flags).run(&["sh", "-c", "cat ~/login; tool"]).prints("tool\ntool");
}

#[apply(on_container)]
fn an_image_is_built_once_for_its_script_and_scope(lab: &Lab) {
    ALICE.sh("mkdir ../other").ok();
    let script =
        "agent:\n  build_script: echo $((6 * 7))th; head -c 9 /dev/urandom | base64 > /stamp\n";
    let stamp =
        |flags: &str| lab.launch(format!("-c /tmp/Agentfile {flags}")).run(&["cat", "/stamp"]);

    agentfile(script);
    let first = stamp("-w .").complains("42th").ok();
    assert_eq!(stamp("-w .").prints(&first).stderr, "");
    assert_ne!(stamp("-w ../other").ok(), first);

    agentfile(&format!("{script}  image_scope: shared"));
    let shared = stamp("-w .").ok();
    stamp("-w ../other").prints(&shared);
    assert_ne!(stamp("-w . --rebuild").ok(), shared);

    agentfile("agent:\n  build_script: \"no-such-tool\\ntrue\"\n  image_scope: shared");
    stamp("-w .").exits(125).complains("no-such-tool").complains("the build script failed");
    lab.expect_no_leftovers();
}

#[apply(on_container)]
fn a_kept_container_stays_with_its_labels_but_cannot_run_unconfined(lab: &Lab) {
    let flags = agentfile("container: {keep: true}\nworkspace: {writable: false}");
    let script = format!("probe tcp {A} 80 && touch made");
    let launch = lab.launch(format!("{flags} --label team=red --allow {A}"));
    launch.run(&["sh", "-c", &script]).fails().complains("Read-only");

    let kept = lab.engine().docker("ps -aq --filter label=team=red");
    assert!(!kept.is_empty());
    ROOT.sh(format!("docker start -a {kept}")).fails();
    assert_eq!(lab.web.connections().len(), 1);
    assert!(!fs::exists(ALICE.workspace().join("made")).unwrap());
}
