//! The folder that a sandbox sees at `/run/agentbox`, for agents whose tools swallow stderr.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use agentbox_api::{SandboxId, log::Entry, pod::REVISION_FILE};
use anyhow::Result;
use serde::Serialize;

use super::{paths, record::Record};
use crate::host::files;

/// When `denials.jsonl` passes this, its older half goes.
const MAX_DENIALS_BYTES: u64 = 128 << 10;

/// Makes the view, and the folder above it.
pub fn create_view(id: &SandboxId, owner: u32) -> Result<(PolicyView, DenialsView)> {
    let (run_dir, view_dir) = (paths::run_dir(id), paths::view_dir(id));
    files::make_dir(&run_dir, 0o700)?;
    files::share_dir(&run_dir, owner)?;
    files::make_dir(&view_dir, 0o755)?;
    let denials = DenialsView(view_dir.join("denials.jsonl"));
    denials.append(b"")?;
    Ok((PolicyView(view_dir.join("policy.yaml")), denials))
}

/// The file that shows the sandbox its policy.
pub struct PolicyView(PathBuf);

impl PolicyView {
    pub fn write(&self, record: &Record) -> Result<()> {
        let change = match record.pod.is_some() || record.policy_source.is_some() {
            true => format!("\n# {}", record.remedy().edit()),
            false => format!(" run\n# agentboxctl allow {} HOST", record.name),
        };
        let text = format!(
            "# What this sandbox may reach. It cannot be changed from inside: ask the user to\
             {change}\n{}",
            record.rules.effective().to_yaml()
        );
        files::replace(&self.0, text.as_bytes(), 0o644)?;
        let Some(pod) = &record.pod else { return Ok(()) };
        files::replace(&self.0.with_file_name(REVISION_FILE), pod.revision.as_bytes(), 0o644)
    }
}

/// The file that shows the sandbox its latest denials.
pub struct DenialsView(PathBuf);

impl DenialsView {
    pub fn add(&self, entry: &Entry, message: &str) -> Result<()> {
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
        let path = &self.0;
        let mut file = OpenOptions::new().create(true).append(true).mode(0o644).open(path)?;
        file.write_all(line)?;
        if file.metadata()?.len() > MAX_DENIALS_BYTES {
            let text = fs::read(path)?;
            let newer = text[text.len() / 2..].splitn(2, |&byte| byte == b'\n').nth(1);
            files::replace(path, newer.unwrap_or_default(), 0o644)?;
        }
        Ok(())
    }
}
