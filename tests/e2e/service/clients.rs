//! The Python and TypeScript clients, from their built packages, and the running of scripts.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use agentbox_lab::paths::SERVICE_CLIENTS;
use agentbox_lab::prelude::*;
use agentbox_lab::process::Outcome;
use agentbox_lab::service::{Service, settings};
use agentbox_lab::users::User;

const FOLDER: &str = "/tmp/scripts";

macro_rules! scripts {
    ($($name:literal),+) => { [$(($name, include_str!($name))),+] };
}

/// Runs one of the scripts beside this file. The command is its name and its arguments.
#[track_caller]
pub fn script(user: User, command: &str) -> Outcome {
    user.sh(script_line(command))
}

/// Likewise, but only returns the line for a shell.
#[track_caller]
pub fn script_line(command: &str) -> String {
    assert!(Path::new(SERVICE_CLIENTS).exists(), "the clients are not built: run make lab-assets");
    if fs::create_dir(FOLDER).is_ok() {
        let python = scripts!["support.py", "plain.py", "python_client.py", "mcp_client.py"];
        let services = scripts!["sandbox_service.py", "session_service.py"];
        let node = scripts!["support.mjs", "connect_es.mjs", "typescript_client.mjs"];
        for (name, text) in python.into_iter().chain(services).chain(node) {
            fs::write(format!("{FOLDER}/{name}"), text).unwrap();
        }
        for name in ["node_modules", "stubs"] {
            symlink(format!("{SERVICE_CLIENTS}/{name}"), format!("{FOLDER}/{name}")).unwrap();
        }
    }
    let program = if command.contains(".mjs") {
        format!("NODE_EXTRA_CA_CERTS={CERTIFICATE} node")
    } else {
        format!("PYTHONPATH={FOLDER}/stubs {SERVICE_CLIENTS}/venv/bin/python")
    };
    format!("{program} {FOLDER}/{command}")
}

const KEY: &str = "a-key-for-the-tests";
const CERTIFICATE: &str = "/tmp/certificate.pem";

/// Bob is not the service's user, so nothing works without the key.
#[apply(on_native)]
fn both_do_everything_with_a_key_over_tls(lab: &Lab) {
    ALICE
        .sh(format!(
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost \
                -addext subjectAltName=DNS:localhost -keyout /tmp/key.pem -out {CERTIFICATE}"
        ))
        .ok();
    let tls = format!("tls: {{certificate: {CERTIFICATE}, key: /tmp/key.pem}}");
    let settings = settings(format!("{tls}\nkeys: {{tests: {KEY}}}"));
    let _service = Service::start(ALICE, &format!("{settings} --allow allowed.test"));

    script(BOB, &format!("python_client.py {KEY} {CERTIFICATE}")).ok();
    script(BOB, &format!("typescript_client.mjs {KEY} {CERTIFICATE}")).prints("done");
    // Each asked once without a network, and once with the name allowed.
    assert_eq!(lab.web.connections(), [(A, 80).into(); 2]);
    lab.expect_no_leftovers();
}
