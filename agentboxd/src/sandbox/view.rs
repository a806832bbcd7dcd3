//! The folder that a sandbox sees at `/run/agentbox`, for agents whose tools swallow stderr.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use agentbox_api::{SandboxId, SandboxName, log::Entry, paths::SANDBOXES_DIR};
use agentbox_policies::Network;
use anyhow::Result;
use serde::Serialize;

use crate::host::files;

/// When `denials.jsonl` passes this, its older half goes.
const MAX_DENIALS_BYTES: u64 = 128 << 10;

pub struct View(PathBuf);

pub fn root() -> PathBuf {
    SANDBOXES_DIR.into()
}

/// Only the owner can pass through this folder. The view in it is open to any user of the sandbox.
pub fn enclosure(id: &SandboxId) -> PathBuf {
    root().join(id.as_str())
}

pub fn directory(id: &SandboxId) -> PathBuf {
    enclosure(id).join("view")
}

impl View {
    pub fn open(id: &SandboxId, owner: u32) -> Result<Self> {
        files::make_dir(&enclosure(id), 0o700)?;
        files::share_dir(&enclosure(id), owner)?;
        files::make_dir(&directory(id), 0o755)?;
        let view = Self(directory(id));
        view.append(b"")?;
        Ok(view)
    }

    pub fn show_policy(&self, name: &SandboxName, network: &Network) -> Result<()> {
        let text = format!(
            "# What this sandbox may reach. It cannot be changed from inside: ask the user to run\n\
             # agentboxctl allow {name} HOST\n{}",
            network.to_yaml()
        );
        files::replace(&self.0.join("policy.yaml"), text.as_bytes(), 0o644)
    }

    pub fn show_denial(&self, entry: &Entry, message: &str) -> Result<()> {
        #[derive(Serialize)]
        struct Explained<'a> {
            #[serde(flatten)]
            entry: &'a Entry,
            message: &'a str,
        }
        let mut line = serde_json::to_vec(&Explained { entry, message })?;
        line.push(b'\n');
        self.append(&line)
    }

    fn append(&self, line: &[u8]) -> Result<()> {
        let path = self.0.join("denials.jsonl");
        let mut file = OpenOptions::new().create(true).append(true).mode(0o644).open(&path)?;
        file.write_all(line)?;
        if file.metadata()?.len() > MAX_DENIALS_BYTES {
            let text = fs::read(&path)?;
            let newer = text[text.len() / 2..].splitn(2, |&byte| byte == b'\n').nth(1);
            files::replace(&path, newer.unwrap_or_default(), 0o644)?;
        }
        Ok(())
    }
}
