//! The certificates, clients and image, which the scripts in `assets/` make once and keep.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Contents;

/// Returns the folder that holds them.
pub(super) fn build(contents: Contents) -> Result<PathBuf> {
    let name = if contents == Contents::Product { "certificates" } else { "build" };
    if contents == Contents::Cluster {
        let is_ready = Path::new("/usr/lib/cni/bridge").exists();
        ensure!(is_ready, "a cluster needs CNI plugins: run scripts/install-packages lab");
        run("cluster/install")?;
    }
    Ok(run(&format!("assets/{name}"))?.trim_end().into())
}

fn run(script: &str) -> Result<String> {
    let script = format!("{}/{script}", env!("CARGO_MANIFEST_DIR"));
    let cache = super::binaries()?.with_file_name("lab");
    let output = Command::new(&script).arg(cache).output().context(script.clone())?;
    ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
