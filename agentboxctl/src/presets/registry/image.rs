//! Runs a script in an image, with no network and nothing of the host's.

use anyhow::{Context, Result};
use bollard::models::{ContainerCreateBody, HostConfig};
use rustix::process::{getgid, getuid};
use tokio::time::timeout;

use super::place::{MAX_OUTPUT_BYTES, PATIENCE};
use crate::{
    container::{self, Engine},
    run::Workload,
};

#[derive(Clone, Copy)]
pub enum Image<'a> {
    Named(&'a str),
    /// That of a sandbox about to start. It is built early only if it must be asked.
    Planned(&'a container::Options, &'a Workload),
}

impl Image<'_> {
    /// The script's exit status and stdout.
    pub(super) async fn ask(self, script: &str) -> Result<(i64, String)> {
        let engine = Engine::connect().await?;
        let image = match self {
            Self::Named(name) => name.into(),
            Self::Planned(options, workload) => {
                container::image_id(&engine, options, workload).await?
            }
        };
        run(&engine, &image, script).await
    }
}

async fn run(engine: &Engine, image: &str, script: &str) -> Result<(i64, String)> {
    let name = format!(
        "agentbox-registry-{}-{}",
        std::process::id(),
        jiff::Timestamp::now().as_nanosecond()
    );
    engine.create(&name, spec(image, script)).await?;
    let answer = async {
        engine.start(&name).await?;
        let output = engine.output(&name, MAX_OUTPUT_BYTES).await?;
        Ok((engine.wait(&name).await?, String::from_utf8_lossy(&output).into_owned()))
    };
    let answer = timeout(PATIENCE, answer).await;
    engine.remove(&name).await?;
    answer.context("no answer came in time")?
}

/// Under the caller's user and with an empty home, so that it reads what a sandbox would.
fn spec(image: &str, script: &str) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.into()),
        entrypoint: Some(vec!["/bin/sh".into(), "-c".into()]),
        cmd: Some(vec![script.into()]),
        user: Some(format!("{}:{}", getuid().as_raw(), getgid().as_raw())),
        env: Some(vec!["HOME=/tmp".into()]),
        working_dir: Some("/".into()),
        host_config: Some(HostConfig {
            network_mode: Some("none".into()),
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(vec!["no-new-privileges".into()]),
            readonly_rootfs: Some(true),
            tmpfs: Some([("/tmp".into(), "mode=1777,size=64m".into())].into()),
            pids_limit: Some(256),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    }
}
