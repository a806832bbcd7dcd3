//! The clients, certificates and image, which `assets/build` makes once and keeps.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/build");

/// Returns the folder that holds them.
pub(super) fn build() -> Result<PathBuf> {
    let cache = super::binaries()?.with_file_name("lab");
    let output = Command::new(SCRIPT).arg(cache).output().context(SCRIPT)?;
    ensure!(output.status.success(), "{SCRIPT}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}
