//! Tries the container engine, by a real `run` of this program in an empty image.

use std::{env, path::Path};

use agentbox_sandbox::{Engine, image};
use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::{
    finding::Finding::{self, Broken, Fine, Limited},
    trial,
};
use crate::folders::CALLER;

/// It is kept, as is the layer that `run` adds to it, so two runs of `doctor` cannot collide.
const IMAGE: &str = "agentbox-doctor:empty";
/// Where this program's loader and libraries may be.
const LIBRARIES: [&str; 6] =
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store", "/etc/ld.so.cache"];

/// A host with no engine, or with one that `run` refuses, is sound for native sandboxes.
pub async fn check(daemon_answers: bool) -> Finding {
    let engine = match Engine::connect(&CALLER).await {
        Ok(engine) => engine,
        Err(error) => return Limited(format!("only native sandboxes can run: {error:#}")),
    };
    let socket = engine.socket();
    if !daemon_answers {
        return Limited(format!("the one at {socket} was not tried; fix the daemon first"));
    }
    match run_container(&engine, &[], "--version").await {
        Ok(_) => Fine(format!("a sandbox ran in a container at {socket}")),
        Err(error) => Broken(format!("no sandbox runs in a container at {socket}: {error:#}")),
    }
}

/// Runs this program inside with one argument, and returns its output.
pub async fn run_container(engine: &Engine, flags: &[&str], argument: &str) -> Result<Vec<u8>> {
    image::empty(engine, IMAGE).await?;
    let temporary = || tempfile::tempdir().context("cannot make a temporary folder; check TMPDIR");
    let (workspace, settings, program) = (temporary()?, temporary()?, env::current_exe()?);
    let mut run = Command::new(&program);
    run.args(["run", "--no-agentfile", "--image", IMAGE, "--workspace"]).arg(workspace.path());
    for path in LIBRARIES.map(Path::new).into_iter().filter(|it| it.exists()).chain([&*program]) {
        run.arg("--ro").arg(path);
    }
    run.args(flags).arg("--").arg(&program).arg(argument);
    // The user's defaults could ask for a build or a key.
    run.env("XDG_CONFIG_HOME", settings.path().join("config"));
    run.env("XDG_STATE_HOME", settings.path().join("state"));

    let output = trial::run(run).await?;
    ensure!(!output.is_empty(), "the engine lost the container's output; see its log");
    Ok(output)
}
