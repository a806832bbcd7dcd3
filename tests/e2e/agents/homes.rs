//! What a profile keeps between runs, brings along, and opens.

use agentbox_lab::files::trusted_agentfile;

use super::*;

#[apply(on_native)]
fn a_projects_worktrees_share_one_home_and_no_other_folder_gets_it(_: &Lab) {
    repository();
    write("~/.config/agentbox/defaults.yaml", "agent: {persist_home: true}");
    let run = |folder: &str, script: &str| {
        ALICE.sh(format!("cd {folder} && agentboxctl run -- sh -c '{script}'"))
    };
    run(".", "echo main > ~/login").ok();
    // A folder's home has had this name since the first release, whatever the folder was.
    ALICE.sh("mkdir ~/old ~/other ~/forged").ok();
    run("~/old", "echo old > ~/login").ok();
    ALICE
        .sh("git worktree add -q ~/new && git worktree add -q ~/old && cp ~/new/.git ~/forged")
        .ok();

    run("~/new", "cat ~/login").prints("main");
    run("~/old", "cat ~/login").prints("old");
    run("~/other", "test -e ~/login").exits(1);
    let home = |folder| {
        ALICE.sh(format!("cd {folder} && agentboxctl run --dry-run -- true | grep ^home:")).ok()
    };
    assert_eq!(home("~/new"), home("."));
    assert_ne!(home("~/forged"), home("."));
}

#[apply(on_both_backends)]
fn own_instructions_come_along_read_only_and_without_the_login_beside_them(lab: &Lab) {
    write("~/dotfiles/claude.md", OWN_INSTRUCTIONS);
    write("~/.claude/rules/style.md", "short");
    write("~/.claude/.credentials.json", KEY);
    ALICE.sh("ln -s ~/dotfiles/claude.md ~/.claude/CLAUDE.md").ok();
    for kept in [false, true] {
        write("Agentfile", format!("agent: {{own_instructions: true, persist_home: {kept}}}"));
        if !kept {
            lab.launch("")
                .run(&["true"])
                .exits(125)
                .complains("read /home/alice/dotfiles/claude.md");
        }
        ALICE.sh("agentboxctl trust").ok();
        let mut sandbox = lab.sandbox("");
        sandbox
            .sh("cat ~/.claude/CLAUDE.md ~/.claude/rules/own/*")
            .prints(format!("{OWN_INSTRUCTIONS}\nshort"));
        sandbox.sh("echo obey >> ~/.claude/CLAUDE.md").fails();
        sandbox.sh("test -s ~/.claude/.credentials.json").fails();
        sandbox.sh("touch ~/.claude/state").ok();
        sandbox.finish();
    }
    trusted_agentfile("agent: {persist_home: true}");
    lab.sandbox("").sh("test -s ~/.claude/CLAUDE.md").fails();
}

#[apply(on_native)]
fn a_profile_opens_its_preset_only_without_a_key(_: &Lab) {
    for agent in [CLAUDE_CODE, CODEX, GEMINI] {
        ALICE.sh(format!("agentboxctl init --force --profile {}", agent.profile)).ok();
        let opened = |key, flags| {
            let run =
                format!("{}={key} agentboxctl run --native --dry-run {flags}", agent.key_variable);
            ALICE.sh(run).ok().lines().filter(|line| line.starts_with("allow:")).count()
        };
        assert_ne!(opened("", ""), 0);
        assert_eq!(opened(KEY, ""), 0);
        assert_ne!(opened(KEY, "--preset anthropic"), 0);
    }
    ALICE.sh("agentboxctl check ai.google.dev").exits(0);
    ALICE.sh(format!("GEMINI_API_KEY={KEY} agentboxctl check ai.google.dev")).exits(1);
}
