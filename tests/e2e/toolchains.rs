//! A native sandbox has the system's public settings and the user's toolchains, and not their keys.

use agentbox_lab::files::{trusted_agentfile, write};
use agentbox_lab::prelude::*;

use crate::native_views::VIEWS;

/// Runs a script inside, from a shell that has these folders of the home on its `PATH`.
fn inside(lab: &Lab, flags: &str, folders: &str, script: &str) -> agentbox_lab::process::Outcome {
    let path = String::from_iter(folders.split_whitespace().map(|it| format!("$HOME/{it}:")));
    ALICE.sh(format!("PATH={path}$PATH {} sh -c '{script}'", lab.launch(flags).prefix()))
}

#[apply(on_native)]
fn version_managers_and_installed_programs_work_without_the_users_keys(lab: &Lab) {
    ALICE.sh(r#"set -e; cd; script() { mkdir -p $(dirname $1); printf '#!/bin/sh\n%s\n' "$2" > $1; chmod +x $1; }
        mkdir -p .rustup/toolchains .cargo/bin .local/bin .nvm/versions/node/v1/include/node
        ln -s /usr/local/rust .rustup/toolchains/stable; echo secret > .cargo/credentials.toml
        echo '#include <stdio.h>
            #include <stdlib.h>
            #include <unistd.h>
            int main(int n, char **v) { char p[999]; sprintf(p, "%s/toolchains/stable/bin/cargo", getenv("RUSTUP_HOME")); execv(p, v); }' |
            cc -xc -o .cargo/bin/rustup -; ln -s rustup .cargo/bin/cargo
        script .nvm/versions/node/v1/bin/node 'echo nvm'; script .nvm/versions/node/v1/etc/npmrc secret
        script .pyenv/shims/python3 'exec $PYENV_ROOT/versions/9/bin/python3'; script .pyenv/versions/9/bin/python3 'echo pyenv'
        script .local/share/uv/python/9/bin/python 'echo uv'; mkdir -p project/.venv/bin; ln -s ~/.local/share/uv/python/9/bin/python project/.venv/bin
        script .local/share/mise/shims/tool 'cat $MISE_GLOBAL_CONFIG_FILE'
        script .pyenv/pyenv.d/exec/pip-rehash.bash secret
        script .pyenv/versions/9/pip.conf secret; script .sdkman/candidates/maven/3/conf/settings.xml secret
        script conda/conda-meta/state secret; script conda/envs/a/etc/conda/activate.d/keys.sh secret; script conda/bin/conda 'echo conda'
        echo secret > conda/envs/a/etc/own; chmod 600 conda/envs/a/etc/own
        echo 'uv has this' > .local/bin/env; script .local/bin/git 'echo secret'
        script private/bin/python secret; mkdir private/conda-meta; ln -s ~/private/bin/python project/tool; ln -s ~/project/tool .local/bin/mine
        script .local/bin/deploy 'echo secret'; script other/bin/run 'echo secret'; script other/lib/code secret"#).ok();
    write("~/.config/mise/config.toml", "[env]\nKEY = 'secret'\n[tools]\nnode = '1'");
    let folders = ".cargo/bin .nvm/versions/node/v1/bin .pyenv/shims .local/share/mise/shims .local/bin other/bin conda/bin";
    let tools = "cargo -V | cut -c-5; node; python3; .venv/bin/python; tool";
    let expected = "cargo\nnvm\npyenv\nuv\n[tools]\nnode = \"1\"";
    for view in VIEWS {
        inside(lab, view, folders, tools).prints(expected);
        inside(
            lab,
            view,
            folders,
            "cat ~/.cargo/cred* ~/.nvm/versions/*/*/etc/*; touch ~/.pyenv/x ~/.rustup/toolchains/x",
        )
        .complains("Read-only");
        inside(
            lab,
            view,
            folders,
            "grep -rl secret ~/.cargo ~/.nvm ~/.pyenv ~/.sdkman ~/conda; true",
        )
        .prints("");
    }
    inside(lab, "", folders, "grep -rl secret ~; deploy")
        .exits(126)
        .complains("ask the user to add: --ro /home/alice/.local/bin/deploy");
    inside(lab, "", folders, "grep -rl secret ~; true").prints("");
    inside(lab, "", folders, "conda; env A=1 git -c a.b=c config a.b").prints("conda\nc");
    inside(lab, "--ro /home/alice/.local/bin/deploy", folders, "deploy").prints("secret");
    trusted_agentfile("agent: {persist_home: true}");
    inside(lab, "", folders, tools).prints(expected);
}

#[apply(on_native)]
fn caches_last_for_the_project_and_are_not_the_hosts(lab: &Lab) {
    ALICE.sh("mkdir -p ~/.npm ~/.cargo/registry ~/go/pkg/mod ~/other; touch ~/.npm/hosts").ok();
    let caches = "~/.npm ~/.cache ~/.cargo/registry ~/go/pkg";
    for (round, view) in VIEWS.iter().enumerate() {
        inside(lab, view, "", &format!("for it in {caches}; do touch $it/{round}; done")).ok();
    }
    inside(lab, "", "", &format!("find {caches} -type f | wc -l")).prints(8);
    inside(lab, "-w /home/alice/other", "", &format!("find {caches} -type f")).prints("");
    ALICE.sh("ls ~/.npm").prints("hosts");
}

#[apply(on_native)]
fn of_the_systems_settings_only_the_public_ones_are_shown(lab: &Lab) {
    ROOT.sh("mkdir /etc/claude-code; cd /etc/claude-code; echo public > settings; echo secret | tee roots groups ../environment
        chmod 600 roots; chgrp alice groups; chmod 640 groups").ok();
    for user in [ALICE, ROOT] {
        let mut sandbox = lab.launch("").by(user).start();
        ROOT.sh("cd /etc/claude-code; sed -i s/secret/newer/ roots groups").ok();
        sandbox.sh("cat /etc/claude-code/* /etc/environment /etc/shadow; true").prints("public");
    }
}

#[apply(on_native)]
fn a_hidden_file_of_the_system_is_hidden_again_when_the_host_replaces_it(lab: &Lab) {
    ROOT.sh(
        "cd /etc; rm -f gemrc; echo public > plain; echo secret | tee environment gitconfig npmrc",
    )
    .ok();
    let mut sandbox = lab.sandbox("");
    for (file, replace) in [
        ("environment", "sed -i s/secret/newer/ environment"),
        ("gitconfig", "mv gitconfig backup; echo newer > gitconfig"),
        ("npmrc", "rm npmrc; echo newer > npmrc"),
        ("gemrc", "test ! -e gemrc && echo secret > gemrc"),
        ("environment", "sed -i s/newer/newest/ environment"),
    ] {
        ROOT.sh(format!("cd /etc; {replace}; test -s {file}")).ok();
        eventually("it is hidden again", || sandbox.sh(format!("cat /etc/{file}")).ok().is_empty());
    }
    ROOT.sh("sed -i s/public/newer/ /etc/plain").ok();
    sandbox.sh("cat /etc/plain").prints("newer");
    let said = sandbox.finish().0;
    assert!(said.contains("the hidden \"/etc/environment\" is new or replaced"), "{said}");
}
