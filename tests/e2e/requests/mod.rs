//! Rules for methods and paths, and the check of each plain HTTP request's `Host`.

mod ambiguity;
mod authority;
mod bypasses;
mod changes;
mod clients;
mod forge;
mod keys;
mod plain_http;
mod protocols;
mod raw;

use std::fs;
use std::io::{self, Write};

use agentbox_lab::files::write;
use agentbox_lab::prelude::*;
use agentbox_lab::process::Outcome;
use agentbox_lab::world::api::{Call, MESSAGE, reply};
use agentbox_lab::world::sites::Sites;

/// The rule of most tests.
const READ_OPEN: &str = "{host: allowed.test, methods: [GET], paths: [/open]}";
/// The text that tests try to get out.
const SECRET: &str = "the-source-code";

/// Answers `ok`, echoes a WebSocket's messages, and never finishes a path that ends in `/endless`.
fn answer(call: &Call, stream: &mut dyn Write) -> io::Result<()> {
    match &*call.method {
        MESSAGE => stream.write_all(&call.body),
        _ if call.target.ends_with("/endless") => {
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nbegun")
        }
        _ => reply(stream, "200 OK", "ok"),
    }
}

fn serve(lab: &Lab) -> Sites {
    Sites::start(&lab.web, answer)
}

/// The flag for a policy with these allow rules.
fn allowing(lab: &Lab, rules: impl AsRef<str>) -> String {
    lab.policy(format!("network: {{allow: [{}]}}", rules.as_ref()))
}

/// The flags that give a container the host's programs, which a native sandbox has anyway.
fn host_programs(lab: &Lab) -> String {
    match lab.backend {
        Backend::Native => String::new(),
        Backend::Container => {
            ROOT.sh("printf -- '--ro %s ' /usr /etc/alternatives /etc/java-*").ok()
        }
    }
}

/// Runs curl, which prints the body and then the status in brackets.
#[track_caller]
fn curl(shell: &mut Shell, arguments: impl AsRef<str>) -> Outcome {
    shell.sh(format!("curl -sS -w '[%{{http_code}}]' {}", arguments.as_ref()))
}

#[track_caller]
fn passes(shell: &mut Shell, arguments: impl AsRef<str>) {
    curl(shell, arguments).prints("ok[200]");
}

#[track_caller]
fn is_refused(shell: &mut Shell, arguments: impl AsRef<str>) -> Outcome {
    let outcome = curl(shell, arguments);
    outcome.shows("[403]");
    outcome
}

/// The command that a refusal's text suggests.
#[track_caller]
fn advice(text: &str) -> &str {
    let found = text.lines().find_map(|line| line.split_once("to run: "));
    found.unwrap_or_else(|| panic!("no advice in: {text}")).1.trim_end_matches("[403]")
}

/// A file of Alice's workspace, or nothing while there is none.
fn read(name: &str) -> String {
    fs::read_to_string(ALICE.workspace().join(name)).unwrap_or_default()
}
