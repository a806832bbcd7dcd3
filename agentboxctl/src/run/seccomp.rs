//! The system call filter that flags and files choose.

use std::{fs, path::PathBuf};

use agentbox_sandbox::Seccomp;
use anyhow::{Context, Result};

use super::args::Args;
use crate::{config::Settings, folders, trust};

/// A profile that is read is added to `files`.
pub fn seccomp(
    args: &Args,
    settings: &Settings,
    is_native: bool,
    files: &mut Vec<PathBuf>,
) -> Result<Seccomp> {
    if args.limits.no_seccomp || is_native && settings.native_seccomp == Some(false) {
        return Ok(Seccomp::Unconfined);
    }
    match settings.container_seccomp.clone().filter(|_| !is_native).unwrap_or_default() {
        Seccomp::File(path) => {
            // The engine gets a copy, since a running sandbox could still swap the original.
            let (text, folder) = (trust::read(&path)?, folders::state()?.join("seccomp"));
            let copy = folder.join(trust::digest(&path, text.as_bytes()));
            folders::create(&folder)?;
            if !fs::read_to_string(&copy).is_ok_and(|old| old == text) {
                fs::write(&copy, text)
                    .with_context(|| format!("cannot write {}", copy.display()))?;
            }
            files.push(path);
            Ok(Seccomp::File(copy))
        }
        Seccomp::Allowlist if args.limits.allow_ptrace => Ok(Seccomp::AllowlistAndPtrace),
        other => Ok(other),
    }
}
