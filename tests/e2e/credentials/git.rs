//! Real git, against git's own HTTP server.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use agentbox_lab::world::api::Call;

use super::*;

pub const REPOSITORIES: &str = "/tmp/forge";
/// `x-access-token:` and the key.
const BASIC: &str = "Basic eC1hY2Nlc3MtdG9rZW46c2stbWFkZS11cC00ZjFjOWE3ZQ==";

fn forge(call: &Call, stream: &mut dyn Write) -> io::Result<()> {
    if call.header("authorization") != BASIC {
        return reply(stream, "401 Unauthorized", "");
    }
    http_backend(call, stream)
}

/// Serves the repositories below [`REPOSITORIES`] to anyone.
pub fn http_backend(call: &Call, stream: &mut dyn Write) -> io::Result<()> {
    let (path, query) = call.target.split_once('?').unwrap_or((&call.target, ""));
    let mut backend = Command::new("git")
        .arg("http-backend")
        .envs([("GIT_PROJECT_ROOT", REPOSITORIES), ("GIT_HTTP_EXPORT_ALL", "1")])
        .envs([("REMOTE_USER", "alice"), ("REQUEST_METHOD", &call.method)])
        .envs([("PATH_INFO", path), ("QUERY_STRING", query)])
        .env("CONTENT_TYPE", call.header("content-type"))
        .env("GIT_PROTOCOL", call.header("git-protocol"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    backend.stdin.take().unwrap().write_all(&call.body)?;
    let output = backend.wait_with_output()?.stdout;
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    reply(
        stream,
        &format!("200 OK\n{}", String::from_utf8_lossy(&output[..end])),
        &output[end + 4..],
    )
}

#[apply(on_both_backends)]
fn git_fetches_and_pushes_where_it_may_and_is_told_why_elsewhere(lab: &Lab) {
    let api = Api::start(forge);
    let init = format!("git init -q --bare -b main {REPOSITORIES}/acme/$name.git");
    ROOT.sh(format!("for name in app docs secret; do {init}; done")).ok();
    let repositories = "[acme/docs, {name: acme/app, access: read-write}]";
    let from = "from: {env: ANTHROPIC_API_KEY}";
    trusted_agentfile(format!(
        "credentials: {{service: git, {UPSTREAM}, {from}, repositories: {repositories}}}"
    ));
    let (mut shell, launch) = start(lab, "");
    let url = "https://allowed.test:8443/acme";

    // Larger than git's buffer, so that it is sent in chunks.
    let change = "head -c 2000000 /dev/urandom > data && git add data";
    let commit = "git -c user.name=a -c user.email=a@a.test commit -qm brokered";
    let push = "git push -q origin HEAD:main";
    shell
        .sh(format!("git clone -q {url}/app.git && cd app && {change} && {commit} && {push}"))
        .ok();
    ROOT.sh(format!("git -C {REPOSITORIES}/acme/app.git log --format=%s main")).prints("brokered");
    shell.sh("git clone -q git@allowed.test:acme/app.git again && cmp app/data again/data").ok();
    shell.sh(format!("git clone -q {url}/docs")).ok();
    launch.denials().none();

    let passed = api.calls().len();
    shell.sh(format!("git -C app push {url}/docs.git HEAD:main")).exits(128).complains("read-only");
    shell
        .sh(format!("git clone {url}/secret.git"))
        .exits(128)
        .complains("limited to the repositories");
    assert_eq!(api.calls().len(), passed);
    launch.denials().of_name("allowed.test", "credential");
    shell.sh("cat app/.git/config | grep -c stand-in").exits(1);
}
