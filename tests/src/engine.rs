//! The machine's Docker engine, started on the lab host with nothing but the lab's image.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use crate::addresses::BRIDGE;
use crate::host::LAB_FILES;
use crate::users::ROOT;
use crate::wait::eventually;

/// The image: busybox, curl, dig, git and the lab's own clients.
pub const IMAGE: &str = "lab";

const LOG: &str = "/var/log/dockerd.log";

/// A running engine. It ends with the lab.
pub struct Engine {
    _process: Child,
}

impl Engine {
    pub(crate) fn start(ipv6: bool) -> Self {
        let log = File::create(LOG).expect("/var/log is writable");
        let mut command = Command::new("dockerd");
        command.arg(format!("--bip={BRIDGE}/16")).stdin(Stdio::null()).stderr(log);
        if ipv6 {
            command.args(["--ipv6", "--fixed-cidr-v6=2001:db8:d::/64"]);
        }
        let mut process = command.spawn().expect("dockerd is installed");
        eventually("dockerd listens", || {
            let running = process.try_wait().expect("the child is ours").is_none();
            assert!(running, "dockerd ended:\n{}", fs::read_to_string(LOG).unwrap_or_default());
            UnixStream::connect("/run/docker.sock").is_ok()
        });
        let engine = Self { _process: process };
        engine.docker(format!("import {LAB_FILES}/assets/image.tar {IMAGE}"));
        engine
    }

    /// Runs a `docker` command that must succeed, and returns its output.
    #[track_caller]
    pub fn docker(&self, arguments: impl AsRef<str>) -> String {
        ROOT.sh(format!("docker {}", arguments.as_ref())).ok()
    }
}
