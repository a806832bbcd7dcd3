//! The steps that run a script.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};

use super::{Account, archive::Archive, tag};
use crate::{
    container::{Engine, ImageScope, Options, engine::Image},
    run::Workload,
    terminal::say,
};

const DEBIAN: &str = "debian:bookworm-slim";
const TOOLS: &str = include_str!("tools.sh");
const RUN_SCRIPT: &str = include_str!("run-script.sh");
const FOLDER: &str = "/agentbox-build";

pub async fn default_image(engine: &Engine, rebuild: bool) -> Result<Image> {
    let debian = engine.pulled(DEBIAN).await?;
    let command = format!("{FOLDER}/tools && rm -r {FOLDER}");
    let context = context(&debian, &command, &[("tools", TOOLS)])?;
    let built = cached(engine, &tag("base", &[&context]), context, rebuild).await;
    built.context(
        "cannot build the default image; check that containers can reach Debian's packages",
    )
}

pub async fn with_script(
    engine: &Engine,
    base: &Image,
    options: &Options,
    workload: &Workload,
    account: &Account,
) -> Result<Image> {
    let script = options.build_script.as_deref().unwrap_or_default();
    let command = format!("{FOLDER}/run {FOLDER}/build_script {}", account.user());
    let context = context(base, &command, &[("run", RUN_SCRIPT), ("build_script", script)])?;
    let scope = match options.image_scope.unwrap_or_default() {
        ImageScope::Workspace => workload.workspace.as_os_str().as_bytes(),
        ImageScope::Shared => &[],
    };
    let built = cached(engine, &tag("build", &[&context, scope]), context, options.rebuild).await;
    built.context("the build script failed; its output is above")
}

/// Nothing of the workspace goes in, so a sandbox has no say in what root runs.
fn context(base: &Image, command: &str, scripts: &[(&str, &str)]) -> Result<Vec<u8>> {
    let dockerfile = format!(
        "FROM {}\nUSER 0:0\nCOPY scripts {FOLDER}\n\
         RUN export DEBIAN_FRONTEND=noninteractive && {command}\n",
        base.id
    );
    let mut archive = Archive::new();
    archive.file("Dockerfile", 0o644, &dockerfile)?;
    for (name, text) in scripts {
        archive.file(&format!("scripts/{name}"), 0o755, text)?;
    }
    Ok(archive.finish()?)
}

async fn cached(engine: &Engine, tag: &str, context: Vec<u8>, rebuild: bool) -> Result<Image> {
    if !rebuild && let Some(image) = engine.image(tag).await? {
        return Ok(image);
    }
    say(format!("building the image {tag}"));
    engine.build(tag, context).await?;
    engine.image(tag).await?.context("the engine made no image")
}
