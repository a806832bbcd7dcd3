//! Agents that work at once, each on a branch of its own.

use agentbox_lab::files::trusted_agentfile;
use agentbox_lab::prelude::*;

use super::*;

#[apply(everywhere)]
fn five_agents_on_five_branches_finish_and_merge(lab: &Lab) {
    repository();
    host("echo mine >> file; echo draft > draft");
    let state = "git status -sb; git rev-parse HEAD; cat file; ls";
    let before = host(state);
    let mut agents = Vec::from_iter((1..=5).map(|n| lab.sandbox(format!("--branch agent/{n}"))));
    for (n, agent) in (1..).zip(&mut agents) {
        agent.begin(format!("cat file draft; git branch --show-current; echo {n} > done{n}; git add done{n}; git commit -qm agent{n}; echo {n} > left{n}"));
    }
    for (n, agent) in (1..).zip(&mut agents) {
        agent.end().prints(format!("one\nmine\ndraft\nagent/{n}"));
    }
    lab.launch("--branch agent/1")
        .run(&["true"])
        .exits(125)
        .complains("is working on the branch agent/1");
    for (n, agent) in (1..).zip(agents) {
        assert_says(
            &agent.finish().0,
            &format!("changed 2 files and added 2 commits on agent/{n}"),
        );
    }
    assert_eq!(host(state), before);
    host("for n in 1 2 3 4 5; do git merge -q --no-edit agent/$n; done");
    assert_eq!(
        host("cat done? left? | xargs; git status -s"),
        "1 2 3 4 5 1 2 3 4 5\n M file\n?? draft"
    );
    expect_sound();
}

#[apply(on_both_backends)]
fn a_branch_goes_on_from_its_tip_and_all_that_is_left_ends_up_on_it(lab: &Lab) {
    repository();
    host(
        "echo '*.log' > .gitignore; echo tracked > .env; git add .; git commit -qm more; git branch topic; echo mine >> file; echo secret > .env",
    );
    let script = "test -z \"$(git status -s; cat .env)\"; git switch -qc detour; git commit -q --allow-empty -m detour
        rm file; echo x | tee build.log forced.log new; git add -f forced.log";
    inside(lab, "--branch topic --redact .env", script);
    assert_eq!(
        host("git diff --name-status main topic; git log -1 --format=%s topic~"),
        "D\tfile\nA\tforced.log\nA\tnew\ndetour"
    );
    host(
        "agentboxctl undo --yes; test $(git rev-parse topic) = $(git rev-parse main); grep -q mine file",
    );

    let mut sandbox = lab.sandbox("--branch topic");
    sandbox.sh("echo killed > new").ok();
    sandbox.signal(nix::sys::signal::Signal::SIGKILL);
    drop(sandbox);
    assert_eq!(host("agentboxctl diff --name-status; git show topic:new"), "A new\nkilled");
    expect_sound();
}

#[apply(on_both_backends)]
fn the_ignored_files_of_a_branch_run_are_kept_or_named(lab: &Lab) {
    repository();
    host("printf '%s\\n' out '*.log' modules > .gitignore; git add .; git commit -qm ignore");
    let script = "mkdir out modules; echo report > out/report; echo log > a.log; truncate -s 65M modules/large; echo small > modules/small";
    let said = inside(lab, "--branch topic", script);
    assert_says(&said, "a.log, modules, out kept in");
    assert_says(&said, "not all of modules could be kept");
    let folder = said.split('"').nth(1).expect("it names the folder");
    assert_eq!(host(format!("cd {folder}; cat a.log */*")), "log\nsmall\nreport");
    assert_says(&host("agentboxctl diff topic 2>&1"), folder);
    assert_eq!(host("git diff --name-status main topic; ls"), "file");
}

#[apply(on_both_backends)]
fn runs_on_branches_share_the_projects_home(lab: &Lab) {
    repository();
    trusted_agentfile("agent: {persist_home: true}");
    inside(lab, "", "echo login > ~/token");
    inside(lab, "--branch one", "grep -q login ~/token");
}

#[apply(on_native)]
fn a_branch_that_cannot_be_worked_on_is_refused_with_the_reason(lab: &Lab) {
    let refused = |branch: &str, why| {
        lab.launch(format!("--branch {branch}")).run(&["true"]).exits(125).complains(why);
    };
    refused("topic", "not in a git repository");
    repository();
    refused("main", "is checked out on the host");
    refused("a..b", "cannot be a branch's name");
    refused("main/below", "cannot make refs/heads/main/below");
    expect_sound();
}

#[apply(on_native)]
fn a_remotes_branch_is_taken_up_and_a_worktree_is_not_committed(lab: &Lab) {
    repository();
    host(
        "git remote add origin .; git update-ref refs/remotes/origin/topic $(git commit-tree -p HEAD -m theirs HEAD^{tree})",
    );
    lab.launch("--branch origin/topic").run(&["true"]).exits(125).complains("a remote's branch");
    assert_says(
        &inside(lab, "--branch topic", "git worktree add -q extra; touch new"),
        "unfinished/",
    );
    assert_eq!(
        host("git log -1 --format=%s topic~; git ls-tree --name-only topic"),
        "theirs\nfile\nnew"
    );
    host("agentboxctl diff topic | grep -q new");
}
