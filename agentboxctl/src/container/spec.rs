//! The container that a sandbox runs in, as the engine is asked for it.

use std::{collections::HashMap, ffi::OsStr};

use agentbox_api::{Lease, paths};
use anyhow::{Context, Result};
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, Mount, MountType};
use rustix::process::{getgid, getuid};

use super::{Engine, Options};
use crate::{run::Workload, seccomp};

const WORKSPACE: &str = "/workspace";
/// The image knows nothing of the caller's uid, which would get `/` for a home.
const HOME: &str = "/home/agentbox";

pub async fn build(
    engine: &Engine,
    options: &Options,
    workload: &Workload,
    lease: &Lease,
    tty: bool,
) -> Result<ContainerCreateBody> {
    let command = match &options.image {
        Some(image) if workload.command.is_empty() => engine.default_command(image).await?,
        _ => workload.command.iter().map(|word| utf8(word)).collect::<Result<_>>()?,
    };
    let mut environment = workload.environment.clone();
    let mut tmpfs = HashMap::new();
    if !getuid().is_root() && !environment.contains_key("HOME") {
        environment.insert("HOME".into(), HOME.into());
        tmpfs.insert(HOME.into(), "exec,mode=1777".into());
    }
    let host_config = HostConfig {
        cgroup_parent: Some(engine.cgroup_parent(lease).into()),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec![
            "no-new-privileges".into(),
            format!("seccomp={}", seccomp::profile()),
        ]),
        init: Some(true),
        auto_remove: Some(true),
        network_mode: options.network.clone(),
        extra_hosts: Some(options.add_host.clone()),
        mounts: Some(vec![
            bind(utf8(workload.workspace.as_os_str())?, WORKSPACE, false),
            bind(lease.runtime_dir.clone(), paths::SANDBOX_DIR, true),
            bind(lease.gate.clone(), paths::SANDBOX_GATE, true),
        ]),
        tmpfs: Some(tmpfs),
        ..Default::default()
    };
    let attached = Some(!workload.detached);
    Ok(ContainerCreateBody {
        image: options.image.clone(),
        entrypoint: Some(vec![paths::SANDBOX_GATE.into()]),
        cmd: Some(command),
        env: Some(environment.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        user: Some(format!("{}:{}", getuid().as_raw(), getgid().as_raw())),
        working_dir: Some(WORKSPACE.into()),
        labels: Some([("agentbox.sandbox".into(), lease.id.to_string())].into()),
        // A health check would run the image's code without passing the gate.
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        tty: Some(tty),
        open_stdin: attached,
        stdin_once: attached,
        attach_stdin: attached,
        attach_stdout: attached,
        attach_stderr: attached,
        host_config: Some(host_config),
        ..Default::default()
    })
}

fn bind(source: String, target: &str, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source),
        target: Some(target.into()),
        read_only: Some(read_only),
        ..Default::default()
    }
}

fn utf8(text: &OsStr) -> Result<String> {
    let advice = || format!("{text:?} is not UTF-8, which a container engine needs; use --native");
    text.to_str().map(Into::into).with_context(advice)
}
