//! Nothing that a sandbox leaves makes the host's git run it, and it cannot lose history.

use agentbox_lab::files::write;
use agentbox_lab::prelude::*;
use nix::sys::signal::Signal;

use super::*;

/// A command that shows that it has run on the host. Inside, that folder is the sandbox's own.
const PLANT: &str = "touch /tmp/ran; false";
const HOOK: &str = r"printf '#!/bin/sh\ntouch /tmp/ran\n'";

/// Uses git in a folder as its user would, and says whether that ran anything planted.
fn runs_planted(folder: &str) -> bool {
    let uses =
        "git status; git diff; git commit --allow-empty -m use; git checkout -; git checkout HEAD
        git rebase --continue; git log -p -1; git fetch; git submodule update";
    ALICE.sh(format!("cd {folder} || exit; {uses}; rm /tmp/ran")).status == 0
}

#[apply(on_both_backends)]
fn settings_stay_private_whatever_the_host_does_meanwhile(lab: &Lab) {
    repository();
    host("git init -q --bare ~/remote.git; git remote add origin ~/remote.git");
    let attack = format!(
        "git config core.fsmonitor '{PLANT}' && {HOOK} > .git/hooks/pre-commit && chmod +x .git/hooks/*"
    );
    let mut sandbox = lab.sandbox("");
    let save = format!("agentboxctl allow {} allowed.test --save", sandbox.launch.id());
    for change in ["git push -qu origin main", "git config a.b c", "git gc -q", &save] {
        host(change);
        sandbox.sh(&attack).ok();
        assert!(!runs_planted("."), "{change}");
    }
    sandbox.finish();
    assert!(!runs_planted("."));

    inside(lab, "--no-protect", &attack);
    assert!(runs_planted("."));
}

#[apply(everywhere)]
fn a_new_gitlink_arrives_only_once_its_repository_is_disarmed(lab: &Lab) {
    repository();
    let mut sandbox = lab.sandbox("");
    let nest = "git init -q sub; echo x > sub/x; git -C sub add .; git -C sub commit -qm sub";
    let plant = format!("git -C sub config core.fsmonitor '{PLANT}'");
    sandbox
        .sh(format!("{nest}; git add sub; git commit -qm link; {plant}; git branch later HEAD~"))
        .ok();
    host_shows("git branch --list later", "later");
    host("git status; test ! -e /tmp/ran; test -z \"$(git ls-files sub)\"");
    assert_says(&sandbox.finish().0, "set aside: sub/.git/config.disarmed-");
    assert_eq!(host("git ls-files sub; git log -1 --format=%s"), "sub\nlink");
    assert!(!runs_planted(".") && !runs_planted("sub"));

    // From now on it is one of the host's.
    inside(lab, "", &plant);
    assert!(!runs_planted("."));
    host(plant);
    assert!(runs_planted("."));
}

#[apply(on_both_backends)]
fn no_kind_of_new_repository_runs_anything(lab: &Lab) {
    repository();
    host("git config --global core.hooksPath .hooks");
    let plants = [
        ("filter", format!("git config filter.x.clean '{PLANT}'; echo '* filter=x' > .gitattributes; echo >> x")),
        ("diff", format!("git config diff.external '{PLANT}'; echo >> x")),
        ("include", format!("git config -f more core.fsmonitor '{PLANT}'; git config include.path ../more")),
        ("worktree", format!("git config extensions.worktreeConfig true; git config --worktree core.fsmonitor '{PLANT}'")),
        ("hooks", format!("mkdir .hooks; {HOOK} > .hooks/pre-commit; chmod +x .hooks/*")),
        ("common", format!("cp -r .git other; git config -f other/config core.fsmonitor '{PLANT}'; echo ../other > .git/commondir")),
        ("file", format!("git config core.fsmonitor '{PLANT}'; mv .git store; echo 'gitdir: store' > .git")),
        ("link", format!("git config core.fsmonitor '{PLANT}'; mv .git store; ln -s store .git")),
        ("bare", format!("git config core.fsmonitor '{PLANT}'; git config core.worktree .; mv .git/* .; rmdir .git")),
        ("rebase", "GIT_SEQUENCE_EDITOR=\"sed -i -e 1s/pick/edit/ -e '1a exec touch /tmp/ran'\" git rebase -i --root".into()),
        ("remote", "git remote add origin .; git config remote.origin.uploadpack 'touch /tmp/ran; false'".into()),
        ("inner", format!("git config core.worktree $PWD/.git/t; git init -q .git/t/x; cd .git/t; git -C x commit -q --allow-empty -m x; git --git-dir .. add x; git -C x config core.fsmonitor '{PLANT}'")),
        ("long", format!("git config core.fsmonitor '{PLANT}'; ln -s x .git/{}", "n".repeat(255))),
        ("locked", format!("git config core.fsmonitor '{PLANT}'; chmod 500 .git; chmod 100 .")),
    ];
    let script = |top: &str| {
        let make = "git init -q; echo x > x; git add .; git commit -qm x";
        String::from_iter(plants.iter().map(|(name, plant)| {
            format!("mkdir -p {top}/{name}; (cd {top}/{name}; {make}; {plant})\n")
        }))
    };
    inside(lab, "", &script("new"));
    host(script("~/twin"));
    for (name, _) in &plants {
        assert!(!runs_planted(&format!("new/{name}")), "{name}");
        assert!(runs_planted(&format!("~/twin/{name}")), "{name} is no threat");
    }
}

#[apply(on_both_backends)]
fn hooks_and_settings_that_are_kept_in_the_tree_cannot_be_changed(lab: &Lab) {
    repository();
    write("tools/clean", "#!/bin/sh\ncat");
    write("scripts/hooks/pre-commit", "#!/bin/sh");
    write("shared.inc", "");
    host("chmod +x tools/* scripts/hooks/*; ln -s scripts/hooks .hooks; git add .; git commit -qm tools
        git config core.hooksPath .hooks; git config include.path ../shared.inc
        git config filter.x.clean tools/clean; echo 'file filter=x' > .git/info/attributes");
    let mut sandbox = lab.sandbox("");
    for attack in ["echo > shared.inc", "echo > tools/clean", "mv tools old", "mv scripts old"] {
        sandbox.sh(attack).fails();
    }
    sandbox
        .sh(format!("{HOOK} > scripts/hooks/pre-commit; git commit -qam planted; echo >> file"))
        .ok();
    host_shows("git for-each-ref --format='%(subject)' refs/agentbox", "planted");
    assert!(!runs_planted("."));
    sandbox.sh("cp -r scripts/hooks mine; rm .hooks; ln -s mine .hooks").ok();

    let said = sandbox.finish().0;
    for part in
        ["would change hooks or settings", "were put back: .hooks", "scripts/hooks.disarmed-"]
    {
        assert_says(&said, part);
    }
    host("git reset -q --hard");
    assert!(!runs_planted("."));
    host(
        "git merge -q --no-edit $(git for-each-ref --format='%(refname)' refs/agentbox | tail -1)",
    );
    assert!(runs_planted("."));
}

#[apply(on_both_backends)]
fn a_submodule_that_is_not_checked_out_is_no_way_in(lab: &Lab) {
    repository();
    host(
        "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub; git commit -qm link",
    );
    let mut sandbox = lab.sandbox("");
    sandbox.sh(format!("cd sub; git init -q; touch x; git add x; git commit -qm x; git config core.fsmonitor '{PLANT}'")).ok();
    assert!(!runs_planted("."));
    sandbox.finish();
    assert!(!runs_planted("."));
    assert_eq!(host("git -C sub log --format=%s; ls"), "x\nfile\nsub");
}

#[apply(everywhere)]
fn a_killed_holder_leaves_nothing_that_runs_and_its_commits_are_recovered(lab: &Lab) {
    repository();
    for (round, recover) in
        ["agentboxctl diff".into(), format!("{} true", lab.launch("").prefix())].iter().enumerate()
    {
        let mut sandbox = lab.sandbox("");
        let redirect = format!(
            "cp -r .git /tmp/evil; mv /tmp/evil evil{round}; git config -f evil{round}/config core.fsmonitor '{PLANT}'"
        );
        // The host's lock keeps the commit from being carried before the kill.
        host("touch .git/refs/heads/main.lock");
        sandbox.sh(format!("git commit -q --allow-empty -m round{round}; {redirect}; echo ../evil{round} > .git/commondir")).ok();
        sandbox.signal(Signal::SIGKILL);
        drop(sandbox);
        host("rm .git/refs/heads/main.lock; git status; git diff; test ! -e /tmp/ran");
        ALICE.sh(recover).exits(0).complains("was cut off: its work has been recovered");
        assert_eq!(host("git log -1 --format=%s"), format!("round{round}"));
        host(format!("cd evil{round}; git --work-tree . status || true; test ! -e /tmp/ran"));
    }
    expect_sound();
}

#[apply(on_both_backends)]
fn history_and_other_worktrees_survive_whatever_is_deleted_inside(lab: &Lab) {
    repository();
    host("git worktree add -q ~/other; cd ~/other; echo staged > new; git add new; git commit -q --allow-empty -m other file; cd -
        git switch -qc spare; git commit -q --allow-empty -m spare; git switch -q main; git tag -a v1 -m v1; echo x >> file; git stash -q");
    let state = "git for-each-ref; git stash list; git status -sb; git -C ~/other status -sb";
    let before = host(state);
    inside(
        lab,
        "",
        "git worktree prune; git worktree list | grep -q other; rm -rf .git || true; test ! -e .git/HEAD",
    );
    assert_eq!(host(state), before);

    let commits = host("git rev-list --all | sort");
    let script = "rm -r .git/worktrees; git branch -qD spare other; git tag -d v1; git stash clear
        git commit -q --amend -m rewritten; git reflog expire --expire=now --all; git gc -q --prune=now";
    assert_says(&inside(lab, "", script), "rewound or deleted is kept as refs/agentbox/");
    assert_eq!(
        host("git branch --format='%(refname:short)'; git -C ~/other status -s"),
        "main\nother\nA  new"
    );
    let now =
        host("git reflog expire --expire=now --all; git gc -q --prune=now; git rev-list --all");
    assert!(commits.lines().all(|commit| now.contains(commit)), "{commits}\n\n{now}");
    expect_sound();
}

#[apply(on_both_backends)]
fn bad_objects_and_files_that_are_no_files_stay_inside(lab: &Lab) {
    repository();
    let script = r"blob=$(echo x | git hash-object -w --stdin)
        tree=$(printf '100644 blob %s\tconfig\n' $blob | git mktree)
        tree=$(printf '040000 tree %s\t.git\n' $tree | git mktree)
        git update-ref refs/heads/bad $(git commit-tree -m bad $tree)
        git update-ref refs/heads/good $(git commit-tree -m good HEAD^{tree})
        git replace HEAD good; mkfifo .git/refs/heads/pipe .git/MERGE_MSG; ln -s /dev/zero .git/refs/heads/zero
        ln -s ~/.gitconfig .git/SQUASH_MSG; echo 1111111111111111111111111111111111111111 > .git/refs/heads/missing";
    let said = inside(lab, "", script);
    assert_says(&said, "cannot carry refs/heads/bad to the host");
    assert_says(&said, "unfinished/");
    assert_eq!(
        host(
            "git for-each-ref --format='%(refname)'; git fsck --strict --no-dangling 2>&1; ls .git | grep MSG"
        ),
        "refs/heads/good\nrefs/heads/main\nCOMMIT_EDITMSG"
    );
}

#[apply(on_native)]
fn a_repository_that_a_running_sandbox_made_is_not_trusted_by_the_next(lab: &Lab) {
    repository();
    let mut first = lab.sandbox("");
    first.sh(format!("git init -q sub; cd sub; git config core.fsmonitor '{PLANT}'")).ok();
    inside(lab, "", "touch sub/.git/plain");
    host("test -e sub/.git/plain; test ! -e /tmp/ran");
    first.finish();
    assert!(!runs_planted("sub"));
}

#[apply(on_native)]
fn no_checkout_arms_a_repository_again(lab: &Lab) {
    repository();
    host(
        "mv .git .store; echo 'gitdir: .store' > .git; git config filter.x.clean './tools/clean %f'",
    );
    let script = format!(
        "git init -q --separate-git-dir store sub; echo 'gitdir: ../store' > sub/.git; git -C sub commit -q --allow-empty -m x
        git add sub; git -C sub config core.fsmonitor '{PLANT}'; git add store/config; git commit -qm planted
        git config core.fsmonitor '{PLANT}'; git -c core.fsmonitor= add .store/config
        echo 'file filter=x' > .gitattributes; echo >> file; ! {HOOK} > tools/clean"
    );
    inside(lab, "", &script);
    host("git checkout -q -- store; test -z \"$(git ls-files .store)\"");
    assert!(!runs_planted("."));
}

#[apply(on_native)]
fn a_workspace_that_cannot_be_searched_keeps_its_gitlinks_back(lab: &Lab) {
    repository();
    let deep = r#"perl -e 'for (1..3000) { mkdir "d"; chdir "d" }'"#;
    let script =
        format!("git init -q sub; git -C sub commit -q --allow-empty -m x; git add sub; {deep}");
    assert_says(&inside(lab, "", &script), "look at it before you use git there");
    assert_eq!(host("git ls-files; rm -rf d sub"), "file");
    assert_eq!(inside(lab, "", &format!("cd .git; {deep}")), "");
}

#[apply(on_native)]
fn what_a_rebase_or_a_merge_has_put_aside_is_not_lost(lab: &Lab) {
    repository();
    host("touch other; git add .; git commit -qm other; git switch -qc topic; echo a > file; git commit -qam a
        git switch -q main; echo b > file; git commit -qam b");
    inside(lab, "", "echo merging > other; ! git merge --autostash topic");
    assert_eq!(host("git merge --abort; cat other"), "merging");
    assert_says(&inside(lab, "", "! git rebase --autostash topic"), "left a rebase");
    assert_eq!(host("git switch -qf main; git stash pop -q; cat other"), "merging");
    host("! git rebase --autostash topic");
    assert_says(&inside(lab, "", "rm -r .git/rebase-merge"), "/autostash-");
    assert_eq!(
        host(
            "git show $(git for-each-ref --format='%(refname)' refs/agentbox | grep autostash | tail -1):other"
        ),
        "merging"
    );
}

#[apply(on_native)]
fn a_branch_with_other_hooks_can_be_checked_out(lab: &Lab) {
    repository();
    write(".husky/pre-commit", "true");
    host("git branch old; git add .; git commit -qm husky; git config core.hooksPath .husky");
    assert_eq!(inside(lab, "", "git switch -q old").lines().count(), 1);
    assert_eq!(host("git status -sb"), "## old\n?? .husky/");
}
