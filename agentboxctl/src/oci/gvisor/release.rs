//! What the installed runsc can do.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::oci::runc::RuncCall;

/// Has gVisor's kernel leave all work on files to the gofer.
pub const NO_DIRECTFS: &str = "--directfs=false";

pub struct Release {
    /// As `YYYYMMDD`, if the build has one.
    pub date: Option<u32>,
    /// Whether it takes [`NO_DIRECTFS`]. One that does not always works in that way.
    pub has_directfs: bool,
}

impl Release {
    pub fn of(runsc: &RuncCall) -> Result<Self> {
        let ask = |flags: &[&str]| {
            Command::new(runsc.program())
                .args(flags)
                .arg("--version")
                .output()
                .with_context(|| runsc.missing())
        };
        let mut answer = ask(&[NO_DIRECTFS])?;
        let has_directfs =
            !String::from_utf8_lossy(&answer.stderr).contains("not defined: -directfs");
        if !has_directfs {
            answer = ask(&[])?;
        }
        ensure!(answer.status.success(), "`runsc --version` failed ({})", answer.status);
        Ok(Self { date: date(&String::from_utf8_lossy(&answer.stdout)), has_directfs })
    }
}

fn date(version: &str) -> Option<u32> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    numbers.find(|it| it.len() == 8 && it.starts_with("20"))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_date_is_found_in_debians_versions_and_in_upstreams() {
        assert_eq!(date("runsc version 0.0~20221219.0\nspec: 1.0.2-dev"), Some(20221219));
        assert_eq!(date("runsc version release-20240807.0"), Some(20240807));
        assert_eq!(date("runsc version VERSION_MISSING"), None);
    }
}
