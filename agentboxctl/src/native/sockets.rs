//! Landlock rulesets that keep a sandbox from the host's Unix sockets.

use std::{
    ffi::OsString,
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::PathBuf,
    process::Command,
};

use agentbox_api::paths::SANDBOX_GATE;
use anyhow::{Context, Result};
use landlock::{
    AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope, make_bitflags,
};

/// Where this program is mounted in order to run [`seal`].
pub const SEAL: &str = "/run/agentbox-seal";

/// Signals too, which would reach our process group.
const SCOPES: BitFlags<Scope> = make_bitflags!(Scope::{AbstractUnixSocket | Signal});

#[derive(clap::Args)]
pub struct SealArgs {
    #[arg(long)]
    except: Vec<PathBuf>,
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// A ruleset that hides what lies outside of the process that takes it, if the kernel can.
pub fn scope(scopes: impl Into<BitFlags<Scope>>) -> Option<RulesetCreated> {
    strict().scope(scopes).ok()?.create().ok()
}

pub fn sandbox_scope() -> Option<OwnedFd> {
    scope(SCOPES)?.into()
}

/// Whether Landlock can judge sockets by their path.
pub fn can_close_paths() -> bool {
    strict().handle_access(AccessFs::ResolveUnix).is_ok()
}

/// Closes every socket that was bound outside, now or later, unless it is below one of `except`.
///
/// Once one ruleset is about files, each forbids moving them between folders unless it says
/// otherwise. So this must be the only one, and it takes the `scopes` too.
pub fn close_paths(except: &[PathBuf], scopes: impl Into<BitFlags<Scope>>) -> Result<()> {
    let ruleset = strict().handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?;
    let ruleset = ruleset.scope(scopes)?.create()?;
    let mut ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
    for path in except.iter().filter_map(|path| PathFd::new(path).ok()) {
        ruleset = ruleset.add_rule(PathBeneath::new(path, AccessFs::ResolveUnix))?;
    }
    ruleset.restrict_self()?;
    Ok(())
}

/// Runs inside the sandbox, because bubblewrap could not mount under such a ruleset.
pub fn seal(args: &SealArgs) -> Result<u8> {
    close_paths(&args.except, SCOPES).context("cannot close the host's Unix sockets")?;
    Err(Command::new(SANDBOX_GATE).args(&args.command).exec()).context("cannot run the gate")
}
