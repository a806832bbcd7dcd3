//! Containers that the engine starts by itself, behind the gates, with the administrator's policies.

use std::fs;

use serde_json::{Value, json};

use crate::Lab;
use crate::engine::{Brand, Engine, IMAGE};
use crate::files::write_as_root;
use crate::process::Outcome;
use crate::sandbox::running;
use crate::shell::Shell;
use crate::users::ROOT;
use crate::wait::{PATIENCE, poll};

const CTL: &str = "/usr/local/bin/agentboxctl";
const HOOK: &str = "/usr/share/containers/oci/hooks.d/agentbox.json";

/// A lab whose engine has its gate.
pub struct Fleet<'a> {
    lab: &'a Lab,
    /// The engine.
    pub engine: &'a Engine,
}

impl<'a> Fleet<'a> {
    /// Installs the gates, loads `rules` as the allow list of the policy `agent`, and starts the
    /// engine, which must not run yet.
    #[track_caller]
    pub fn start(lab: &'a Lab, rules: &str) -> Self {
        let runtime = json!({ "path": CTL, "runtimeArgs": ["oci-runtime", "--"] });
        let docker = json!({ "runtimes": { "agentbox": runtime }, "default-runtime": "agentbox" });
        write_as_root("/etc/docker/daemon.json", &docker.to_string());
        // Podman must find the hook where it is installed, without being told.
        ROOT.sh(
            "cp -a /usr/share/containers /run/share && mount -B /run/share /usr/share/containers",
        )
        .ok();
        install_hook();
        set_policy("agent", &format!("network: {{allow: [{rules}]}}"));
        ROOT.sh("agentboxctl reload").ok();
        Self { lab, engine: lab.engine() }
    }

    /// Starts a container with these flags of `docker run` and a shell in it.
    #[track_caller]
    pub fn shell(&self, name: &str, flags: &str) -> Shell {
        let run = self.engine.command(format!("run --rm -i --name {name} {flags} {IMAGE} sh"));
        Shell::start(ROOT.command("sh").args(["-c", &format!("exec {run}")]))
    }

    /// Runs a container to its end, and keeps it. The start is by the engine's own client, since
    /// Podman's Docker socket loses the errors of a start.
    #[track_caller]
    pub fn run(&self, name: &str, flags: &str, command: &str) -> Outcome {
        self.engine.docker(format!("create --name {name} {flags} {IMAGE} {command}"));
        self.start_again(name)
    }

    /// Runs a container that exists to its end.
    #[track_caller]
    pub fn start_again(&self, name: &str) -> Outcome {
        let client = if self.lab.brand == Brand::Docker { "docker" } else { "podman" };
        ROOT.sh(format!("{client} start --attach {name}"))
    }

    /// Like [`shell`](Self::shell), but past the gate.
    #[track_caller]
    pub fn ungated_shell(&self, name: &str, flags: &str) -> Shell {
        if self.lab.brand == Brand::Docker {
            return self.shell(name, &format!("--runtime runc {flags}"));
        }
        fs::remove_file(HOOK).expect("the hook is installed");
        let shell = self.shell(name, flags);
        install_hook();
        shell
    }
}

/// Writes `/etc/agentbox/policies/NAME.yaml`.
pub fn set_policy(name: &str, text: &str) {
    write_as_root(&format!("/etc/agentbox/policies/{name}.yaml"), text);
}

/// The container's object in `status --json`, once it has one.
#[track_caller]
pub fn status(name: &str) -> Value {
    let found = poll(PATIENCE, || running(ROOT).into_iter().find(|it| it["name"] == name));
    found.expect("status lists the container")
}

/// The keywords of the container's flags.
#[track_caller]
pub fn flags(name: &str) -> Vec<String> {
    let flags: Vec<String> =
        serde_json::from_value(status(name)["flags"].take()).expect("flags are strings");
    flags.iter().filter_map(|flag| Some(flag.split_once(':')?.0.to_owned())).collect()
}

fn install_hook() {
    write_as_root(
        HOOK,
        &include_str!("../../systemd/oci-hook.json").replace("/usr/bin/agentboxctl", CTL),
    );
}
