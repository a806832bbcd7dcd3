//! The machine's Docker or Podman, started on the lab host with nothing but the lab's image.

mod image_store;

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::addresses::BRIDGE;
use crate::files::write_as_root;
use crate::process::pid_of;
use crate::users::ROOT;
use crate::wait::eventually;

/// The image: busybox, curl, dig, git and the lab's own clients.
pub const IMAGE: &str = "lab";

const DOCKER_SETTINGS: &str = "/etc/docker/daemon.json";
const LOG: &str = "/var/log/engine.log";
/// The lab has no journal or systemd, and may not raise resource limits.
const PODMAN_SETTINGS: &str = r#"
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
"#;

/// Whether engines trade memory for speed. Tests do; the benchmark measures an engine as it ships.
pub(crate) static FAVOUR_SPEED: AtomicBool = AtomicBool::new(false);

/// Which engine a lab has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Brand {
    /// Docker.
    #[default]
    Docker,
    /// Podman, through its Docker socket.
    Podman,
}

/// A running engine. It ends with the lab.
pub struct Engine {
    /// Where it listens.
    pub socket: &'static str,
    brand: Brand,
    ipv6: bool,
    process: Mutex<Child>,
}

impl Engine {
    pub(crate) fn start(brand: Brand, ipv6: bool) -> Self {
        image_store::restore(brand);
        let (process, socket) = launch(brand, ipv6);
        let engine = Self { socket, brand, ipv6, process: Mutex::new(process) };
        image_store::ensure_image(&engine.command(""), brand);
        engine
    }

    /// Stops the engine and its containers, and starts it and those that always restart.
    #[track_caller]
    pub fn restart(&self) {
        let mut process = self.process.lock().unwrap();
        // Podman has no daemon to do so; these are the commands of podman-restart.service.
        let podman = |verb| {
            if self.brand == Brand::Podman {
                ROOT.sh(format!("podman {verb} --all --filter restart-policy=always")).ok();
            }
        };
        podman("stop");
        kill(pid_of(&process), Signal::SIGTERM).expect("the child is not reaped yet");
        eventually("the engine ends", || process.try_wait().expect("the child is ours").is_some());
        *process = launch(self.brand, self.ipv6).0;
        podman("start");
    }

    /// A `docker` command line for this engine.
    pub fn command(&self, arguments: impl AsRef<str>) -> String {
        format!("docker -H unix://{} {}", self.socket, arguments.as_ref())
    }

    /// Runs a `docker` command that must succeed, and returns its output.
    #[track_caller]
    pub fn docker(&self, arguments: impl AsRef<str>) -> String {
        ROOT.sh(self.command(arguments)).ok()
    }
}

/// Adds the runtime of docs/gvisor.md to Docker's settings.
pub(crate) fn add_gvisor() {
    let settings = fs::read_to_string(DOCKER_SETTINGS).unwrap_or("{}".into());
    let mut settings: Value = serde_json::from_str(&settings).expect("the settings are JSON");
    let arguments = ["oci-runtime", "--runsc", "runsc", "--"];
    settings["runtimes"]["agentbox-runsc"] =
        json!({ "path": "/usr/local/bin/agentboxctl", "runtimeArgs": arguments });
    write_as_root(DOCKER_SETTINGS, &settings.to_string());
}

fn launch(brand: Brand, ipv6: bool) -> (Child, &'static str) {
    let (mut command, socket) = match brand {
        Brand::Docker => (dockerd(ipv6), "/run/docker.sock"),
        Brand::Podman => (podman(), "/run/podman/podman.sock"),
    };
    if FAVOUR_SPEED.load(Ordering::Relaxed) {
        // An engine runs copies of itself for each container, which end before they need to free memory.
        command.env("GOGC", "800");
    }
    let log = File::create(LOG).expect("/var/log is writable");
    let spawned = command.stdin(Stdio::null()).stderr(log).spawn();
    let mut process = spawned.unwrap_or_else(|error| panic!("{brand:?} is missing: {error}"));
    eventually("the engine listens", || {
        let running = process.try_wait().expect("the child is ours").is_none();
        assert!(running, "{brand:?} ended:\n{}", fs::read_to_string(LOG).unwrap_or_default());
        UnixStream::connect(socket).is_ok()
    });
    ROOT.sh(format!("chgrp docker {socket} && chmod 660 {socket}")).ok();
    (process, socket)
}

fn dockerd(ipv6: bool) -> Command {
    let mut command = Command::new("dockerd");
    command.arg(format!("--bip={BRIDGE}/16"));
    if ipv6 {
        command.args(["--ipv6", "--fixed-cidr-v6=2001:db8:d::/64"]);
    }
    command
}

fn podman() -> Command {
    fs::create_dir_all("/run/podman").expect("/run is ours");
    fs::create_dir_all("/etc/containers").expect("/etc is ours");
    fs::write("/etc/containers/containers.conf", PODMAN_SETTINGS).expect("/etc is ours");
    let mut command = Command::new("podman");
    command.args(["system", "service", "--time=0", "unix:///run/podman/podman.sock"]);
    command
}
