//! Where a sandbox's files are.
//!
//! ```text
//! /var/lib/agentbox/sandboxes/ID/    sandbox.json, learned.jsonl
//! /run/agentboxd/sandboxes/ID/       identity.json, init.sock
//! /run/agentboxd/sandboxes/ID/view/  gate.sock, policy.yaml, denials.jsonl, and the files of a CA
//! ```

use std::path::{Path, PathBuf};

use agentbox_api::{
    SandboxId,
    paths::{SANDBOXES_DIR, STATE_DIR},
};

use crate::host::files;

pub fn state_root() -> PathBuf {
    Path::new(STATE_DIR).join("sandboxes")
}

pub fn run_root() -> PathBuf {
    SANDBOXES_DIR.into()
}

/// What the next daemon needs to restore the sandbox. Only root can enter it.
pub fn state_dir(id: &SandboxId) -> PathBuf {
    state_root().join(id.as_str())
}

/// Only root and the sandbox's owner can enter it, which keeps other users out of the view below.
pub fn run_dir(id: &SandboxId) -> PathBuf {
    run_root().join(id.as_str())
}

/// What the sandbox sees at `/run/agentbox`. Any user inside the sandbox can read it.
pub fn view_dir(id: &SandboxId) -> PathBuf {
    run_dir(id).join("view")
}

/// The ids that have a folder in `root`, whatever is in it.
pub fn ids_in(root: &Path) -> impl Iterator<Item = SandboxId> + use<> {
    files::names_in(root).filter_map(|name| name.parse().ok())
}
