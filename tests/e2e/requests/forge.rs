//! Real git, Git LFS and gh, against a stand-in for GitHub.

use serde_json::{Value, json};

use super::*;
use crate::credentials::git::{REPOSITORIES, http_backend};

const KEY: &str = "sk-made-up-4f1c9a7e";
/// `x-access-token:` and the key.
const BASIC: &str = "Basic eC1hY2Nlc3MtdG9rZW46c2stbWFkZS11cC00ZjFjOWE3ZQ==";
const OBJECTS: &str = "/tmp/lfs";

/// All its repositories are private.
fn github(call: &Call, stream: &mut dyn Write) -> io::Result<()> {
    let authorization = call.header("authorization");
    if authorization != BASIC && !authorization.ends_with(&format!(" {KEY}")) {
        return reply(stream, "401 Unauthorized", "");
    }
    if call.header("host") == "api.github.com" {
        let body = json!({ "path": call.target }).to_string();
        return reply(stream, "200 OK\nContent-Type: application/json", body);
    }
    match call.target.split_once("/info/lfs/") {
        Some((repository, rest)) => lfs(call, repository, rest, stream),
        None => http_backend(call, stream),
    }
}

fn lfs(call: &Call, repository: &str, rest: &str, stream: &mut dyn Write) -> io::Result<()> {
    let file = format!("{OBJECTS}/{}", rest.trim_start_matches("objects/"));
    match (&*call.method, rest) {
        ("POST", "objects/batch") => {
            let mut batch: Value = serde_json::from_slice(&call.body)?;
            let operation = batch["operation"].as_str().unwrap().to_owned();
            for object in batch["objects"].as_array_mut().unwrap() {
                let oid = object["oid"].as_str().unwrap();
                let href = format!("https://github.com{repository}/info/lfs/objects/{oid}");
                object["actions"] = json!({ &operation: { "href": href } });
            }
            let body = json!({ "objects": batch["objects"] }).to_string();
            reply(stream, "200 OK\nContent-Type: application/vnd.git-lfs+json", body)
        }
        ("GET", _) => reply(stream, "200 OK", fs::read(file)?),
        ("PUT", _) => fs::write(file, &*call.body).and_then(|()| reply(stream, "200 OK", "")),
        _ => reply(stream, "404 Not Found", ""),
    }
}

fn start_github(lab: &Lab) -> Sites {
    lab.dns.point("github.com", [A]);
    lab.dns.point("api.github.com", [C]);
    let init = format!("git init -q --bare -b main {REPOSITORIES}/acme/$name.git");
    ROOT.sh(format!("mkdir {OBJECTS}; for name in app docs secret; do {init}; done")).ok();
    Sites::start(&lab.web, github)
}

/// A script that commits a new file in the clone `app`.
fn commit(file: &str) -> String {
    format!(
        "cd app && head -c 1500000 /dev/urandom > {file} && git add . && \
         git -c user.name=a -c user.email=a@a.test commit -qm {file}"
    )
}

fn history(repository: &str) -> String {
    ROOT.sh(format!("git -C {REPOSITORIES}/acme/{repository}.git log --all --format=%s")).ok()
}

#[apply(on_both_backends)]
fn git_lfs_and_gh_are_held_to_named_repositories_with_a_key_that_they_never_see(lab: &Lab) {
    let sites = start_github(lab);
    agentbox_lab::files::trusted_agentfile(
        "network: {presets: ['github:acme/docs', 'github:acme/app:read-write']}\n\
         credentials: [{service: github}]",
    );
    let launch = lab.launch(host_programs(lab));
    let mut shell = Shell::start(launch.command(&["sh"]).env("GH_TOKEN", KEY));
    let url = "https://github.com/acme";

    shell
        .sh(format!("git lfs install && git clone -q {url}/app && git clone -q {url}/docs.git"))
        .ok();
    shell.sh("cd app && git lfs track '*.bin' && head -c 1500000 /dev/urandom > packed").ok();
    shell.sh(format!("{} && git push -q origin HEAD:main", commit("first.bin"))).ok();
    assert_eq!(history("app"), "first.bin");
    ROOT.sh(format!("git -C {REPOSITORIES}/acme/docs.git fetch -q ../app.git main:main")).ok();
    shell.sh("cd docs && git pull -q origin main && cmp first.bin ../app/first.bin").ok();
    shell.sh("gh api repos/acme/docs/issues --jq .path").prints("/repos/acme/docs/issues");
    shell.sh("gh api repos/acme/app/issues -f title=ours").ok();
    assert_eq!(sites.requests().pop().unwrap(), "POST api.github.com/repos/acme/app/issues");
    launch.denials().none();

    let before = sites.calls().len();
    shell.sh(commit("second.bin")).ok();
    for refused in [
        format!("git -C app push --no-verify {url}/docs.git HEAD:main"),
        format!("git -C app lfs push {url}/docs.git HEAD"),
        format!("git clone {url}/secret.git"),
        format!("gh api repos/acme/docs/issues -f title={SECRET}"),
        format!("gh api gists -f description={SECRET}"),
        "gh api repos/acme/secret".into(),
        format!("GH_TOKEN=a-strangers gh api repos/acme/app/issues -f title={SECRET}"),
    ] {
        let outcome = shell.sh(refused);
        assert!(outcome.status != 0 && outcome.stderr.contains("agentbox"), "{outcome}");
    }
    // A batch only names the objects, and reading the refs is a fetch.
    let only_reads = |it: &String| it.ends_with("/objects/batch") || it.ends_with("upload-pack");
    assert!(sites.requests()[before..].iter().all(only_reads), "{:#?}", sites.requests());
    assert_eq!((history("docs"), fs::read_dir(OBJECTS).unwrap().count()), ("first.bin".into(), 1));
    assert!(!sites.received(SECRET) && !sites.received("a-strangers"));
    assert!(!shell.sh("env; cat */.git/config").shows("GH_TOKEN=").text().contains(KEY));
}

#[apply(on_both_backends)]
fn a_file_of_agent_sandbox_holds_git_and_the_api_to_its_repository(lab: &Lab) {
    let sites = start_github(lab);
    write("~/.config/agent-sandbox/secrets/github-token", KEY);
    let policy = |access| {
        lab.policy(format!(
            "services:
              - name: github
                repos: [Acme/App]
                git: {{access: {access}, auth: {{secret: github-token}}}}
                api: {{access: read}}"
        ))
    };
    let (url, push) = ("https://github.com/acme", "git -C app push -q origin HEAD:main");

    let mut reader = lab.sandbox(policy("read"));
    reader.sh(format!("git clone -q {url}/app.git && {}", commit("first"))).ok();
    // The secret is for git alone, so the API asks who this is.
    curl(&mut reader, "https://api.github.com/repos/acme/app").prints("[401]");
    let before = sites.calls().len();
    reader.sh(push).exits(128).complains("403");
    reader.sh(format!("git clone -q {url}/secret.git")).exits(128).complains("403");
    is_refused(&mut reader, "-d title https://api.github.com/repos/acme/app/issues");
    is_refused(&mut reader, "https://api.github.com/repos/acme/application");
    assert_eq!((sites.calls().len(), history("app")), (before, String::new()));

    lab.sandbox(policy("readwrite")).sh(push).ok();
    assert_eq!(history("app"), "first");
}
