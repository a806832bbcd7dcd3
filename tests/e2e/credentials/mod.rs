//! The credential broker, with made-up keys.

mod bounds;
pub mod git;
mod requests;
mod secrecy;
mod sources;
mod websockets;

use agentbox_lab::files::{trusted_agentfile, write};
use agentbox_lab::prelude::*;
use agentbox_lab::process::Outcome;
use agentbox_lab::world::api::{Api, reply};

const KEY: &str = "sk-made-up-4f1c9a7e";
const UPSTREAM: &str = "upstream: 'https://allowed.test:8443'";

/// Writes an Agentfile with one credential for Anthropic, which has these further keys.
fn describe(more: &str) {
    trusted_agentfile(format!("credentials: [{{service: anthropic, {UPSTREAM}, {more}}}]"));
}

fn start(lab: &Lab, flags: &str) -> (Shell, agentbox_lab::sandbox::Launch) {
    let launch = lab.launch(flags);
    (Shell::start(launch.command(&["sh"]).env("ANTHROPIC_API_KEY", KEY)), launch)
}

/// Answers `ok` to whoever has the key.
fn plain_api() -> Api {
    Api::start(|call, stream| match &*call.header("x-api-key") {
        KEY => reply(stream, "200 OK", "ok"),
        _ => reply(stream, "401 Unauthorized", "wrong key"),
    })
}

fn curl(path: &str, flags: &str) -> String {
    let key = "-H \"x-api-key: $ANTHROPIC_API_KEY\"";
    format!("curl -sS --path-as-is {key} {flags} \"$ANTHROPIC_BASE_URL{path}\"")
}

/// Waits until the workspace's file `heard` has this text.
fn hear(text: &str) {
    let heard = || std::fs::read_to_string(ALICE.workspace().join("heard"));
    eventually("the answer so far arrives", || heard().is_ok_and(|heard| heard == text));
}

/// Prints the body, and then the status in brackets.
#[track_caller]
fn ask(shell: &mut Shell, path: &str, flags: &str) -> Outcome {
    shell.sh(curl(path, &format!("-w '[%{{http_code}}]' {flags}")))
}
