//! Runs a build's script as root, in a sandbox of its own, and saves the result as an image.
//!
//! The engine's own builder would not do: its containers have no gate, so no lookup of theirs
//! could be judged.

use std::{
    process,
    sync::atomic::{AtomicU32, Ordering},
};

use agentbox_api::{Backend, Request, paths, trust::Trust};
use anyhow::{Context, Result, ensure};
use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType};

use super::progress::{BuildPolicy, Progress};
use crate::{
    backend::plain_request,
    caller::Caller,
    container::body,
    engine::{Engine, container_name, reaper::Reaper},
    event,
    lease::{Lease, Public},
};

const MAX_PIDS: i64 = 4096;

pub struct Job<'a> {
    pub base: &'a str,
    /// A tar archive to unpack over the base.
    pub files: Vec<u8>,
    /// For `sh -c`.
    pub command: String,
    pub tag: &'a str,
}

pub async fn run(
    engine: &Engine,
    job: Job<'_>,
    BuildPolicy { daemon, network, public_only }: BuildPolicy,
    report: &(impl Fn(Progress<'_>) + Sync),
) -> Result<()> {
    let (name, policy) = (sandbox_name().parse().ok(), network.to_yaml());
    let request = Request { name, policy, ..plain_request(Backend::Container) };
    let public = Public { everything: true, only: &public_only };
    let mut lease = Lease::create(daemon, request, public).await?;
    lease.serve(None, &Caller::default(), None, event::channel().0);

    let (sandbox, name) = (lease.terms(), container_name(&lease.id));
    let reaper = Reaper::spawn(engine, &name)?;
    let built = build(engine, &lease, (&name, &reaper), job, report).await;
    reaper.finish().await;
    let _ = lease.remove().await;
    report(Progress::Ended { sandbox: &sandbox, mode: network.mode, succeeded: built.is_ok() });
    built
}

/// A process's first build is `build-PID`, and later ones are numbered.
fn sandbox_name() -> String {
    static BUILDS: AtomicU32 = AtomicU32::new(1);
    match BUILDS.fetch_add(1, Ordering::Relaxed) {
        1 => format!("build-{}", process::id()),
        number => format!("build-{}-{number}", process::id()),
    }
}

async fn build(
    engine: &Engine,
    lease: &Lease,
    (name, reaper): (&str, &Reaper),
    job: Job<'_>,
    report: &(impl Fn(Progress<'_>) + Sync),
) -> Result<()> {
    let (profile, _file) = body::allowlist(engine, &["chroot"])?;
    let bind = |(source, target): (&String, &str)| Mount {
        typ: Some(MountType::BIND),
        source: Some(source.clone()),
        target: Some(target.into()),
        read_only: Some(true),
        ..Default::default()
    };
    let mounts = [(&lease.runtime_dir, paths::SANDBOX_DIR), (&lease.gate, paths::SANDBOX_INIT)];
    let container = ContainerCreateBody {
        user: Some("0:0".into()),
        host_config: Some(HostConfig {
            cgroup_parent: Some(engine.cgroup_parent(lease)),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: Some(body::root_capabilities()),
            security_opt: Some(vec![format!("seccomp={profile}")]),
            pids_limit: Some(MAX_PIDS),
            mounts: Some(mounts.map(bind).into()),
            ..Default::default()
        }),
        ..body::under_init(
            engine,
            job.base.into(),
            vec!["/bin/sh".into(), "-c".into(), trusting_ca(lease) + &job.command],
        )
    };
    reaper.create(container).await?;
    engine.upload(name, job.files).await.context("cannot copy the script into the container")?;
    let status =
        engine.run_attached(name, |output| report(Progress::Output(&text(output)))).await?;
    ensure!(status == 0, "it ended with status {status}, and its output is above");
    engine.commit(name, job.tag).await.context("cannot save the image")
}

/// Shell code that sets the variables for a CA. The container's own would stay in the image.
fn trusting_ca(lease: &Lease) -> String {
    let variables =
        Trust::new(|_| None).variables.into_iter().filter(|_| lease.has_ca == Some(true));
    variables.map(|(name, value)| format!("export {name}={value}; ")).collect()
}

fn text(output: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(output).into_owned();
    text.retain(|c| !c.is_control() || matches!(c, '\n' | '\r' | '\t'));
    text
}
