//! The side doors. Each is tried from inside, judged by what the lab's servers received, and tried
//! again where it is open, to show that the attempt can deliver.

mod dns;
mod floods;
mod hellos;
mod inbound;
mod manual;
mod packets;
mod sockets;

use std::fs;

use agentbox_lab::files::agentfile;
use agentbox_lab::kernel;
use agentbox_lab::prelude::*;

/// The flag that leaves the walls to stand without the seccomp allowlist.
fn unfiltered(lab: &Lab) -> &'static str {
    match lab.backend {
        Backend::Native => "--no-seccomp",
        Backend::Container => agentfile("container: {seccomp_profile: unconfined}"),
    }
}

/// A sandbox as users get it, and the strongest that they can ask for: root's, and unfiltered.
fn sandboxes(lab: &Lab, rules: &str) -> [Sandbox; 2] {
    [lab.sandbox(rules), lab.launch(format!("{} {rules}", unfiltered(lab))).by(ROOT).start()]
}

/// Root with no firewall and no filter, on the host or in a container.
fn free_root(lab: &Lab) -> Shell {
    match lab.backend {
        Backend::Native => Shell::start(&mut ROOT.command("sh")),
        Backend::Container => {
            lab.engine();
            let run = "run --rm -i --security-opt seccomp=unconfined lab sh";
            Shell::start(ROOT.command("docker").args(run.split(' ')))
        }
    }
}

/// Root on the host, moved into a native sandbox's cgroup. Nothing but the walls holds it.
fn insider(sandbox: &Sandbox) -> Shell {
    let mut shell = Shell::start(&mut ROOT.command("sh"));
    let cgroup = format!("{}/agentbox-{}.slice/insider", kernel::slice(), sandbox.launch.id());
    fs::create_dir_all(&cgroup).unwrap();
    fs::write(format!("{cgroup}/cgroup.procs"), shell.sh("echo $$").ok()).unwrap();
    shell
}

/// Runs `door`, which may be refused but must neither hang nor be misused.
#[track_caller]
fn knock(shell: &mut Shell, arguments: impl AsRef<str>) {
    let outcome = shell.sh(format!("door {}", arguments.as_ref()));
    assert!(matches!(outcome.status, 0 | 1), "{outcome}");
}

/// Runs `door`, and waits for one more packet to arrive at `address`.
#[track_caller]
fn delivers(lab: &Lab, shell: &mut Shell, address: std::net::IpAddr, arguments: impl AsRef<str>) {
    let before = lab.packets.to(address);
    let outcome = shell.sh(format!("door {}", arguments.as_ref()));
    outcome.ok();
    eventually(&format!("`{}` delivers", outcome.command), || lab.packets.to(address) > before);
}
