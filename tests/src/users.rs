//! The accounts of the lab host.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use crate::process::{Outcome, Process};

/// An account of the lab host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    /// The login name.
    pub name: &'static str,
    /// Both the user id and the id of the primary group.
    pub id: u32,
}

/// The administrator.
pub const ROOT: User = User { name: "root", id: 0 };
/// Runs the sandboxes, unless a test says otherwise. In the groups `agentbox` and `docker`.
pub const ALICE: User = User { name: "alice", id: 2001 };
/// Another member of both groups.
pub const BOB: User = User { name: "bob", id: 2002 };
/// A member of neither group.
pub const CAROL: User = User { name: "carol", id: 2003 };

pub(crate) const EVERYONE: [User; 4] = [ROOT, ALICE, BOB, CAROL];

impl User {
    /// The home folder.
    pub fn home(self) -> PathBuf {
        match self {
            ROOT => "/root".into(),
            _ => PathBuf::from("/home").join(self.name),
        }
    }

    /// The folder where this user's commands start, and so the workspace of their sandboxes.
    pub fn workspace(self) -> PathBuf {
        self.home().join("project")
    }

    /// A command that runs as this user. The child's pid is the program's own.
    pub fn command(self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("setpriv");
        command
            .args(["--reuid", self.name, "--regid", self.name, "--init-groups"])
            .arg(program)
            .current_dir(self.workspace())
            .env("HOME", self.home())
            .env("USER", self.name);
        command
    }

    /// Runs a shell script as this user, outside any sandbox.
    #[track_caller]
    pub fn sh(self, script: impl AsRef<str>) -> Outcome {
        Process::spawn(self.command("sh").args(["-c", script.as_ref()])).finish()
    }
}
