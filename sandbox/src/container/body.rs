//! The container that a sandbox runs in, as the engine is asked for it.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    os::fd::AsRawFd,
    process,
};

use agentbox_api::{HOST_ALIASES, Lease, gvisor::OWNER_LABEL, paths};
use agentbox_init::{REFUSE_PTRACE, ROOT_CAPABILITIES, link::UNDER_GVISOR};
use anyhow::{Context, Result, ensure};
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{getgid, getuid},
};

use super::{account::Account, mounts, options::Container, text::utf8};
use crate::{
    caller::Caller,
    engine::{Engine, Image},
    placement::Placement,
    seccomp,
    streams::{Streams, Terminal},
    workload::{DEFAULT_PATH, Resources, Seccomp, Workload},
};

const CPU_PERIOD_MICROSECONDS: i64 = 100_000;

/// Also returns a file that the body refers to, and that must stay open while the container exists.
pub(super) async fn build(
    options: &Container,
    workload: &Workload,
    placement: &Placement,
    caller: &Caller,
    lease: &Lease,
    streams: &Streams,
) -> Result<(ContainerCreateBody, Option<File>)> {
    let engine = &options.engine;
    engine.check_limits(workload.resources)?;
    ensure!(
        engine.is_gvisor || !options.as_root,
        "the workload may be root only under gVisor; add --runtime runsc, or take out --user root or \
         container.user, and install packages with \
         `agentboxctl exec --user root`"
    );
    let account = Account::new(options, workload);
    let mounts = mounts::list(options, workload, placement, caller, &account, lease)?;
    // Unlike the engine, the init can say why. It takes no_new_privs to add a filter.
    let init_refuses = !engine.is_gvisor
        && options.no_new_privileges
        && matches!(workload.seccomp, Seccomp::Allowlist);
    let (profile, profile_file) = seccomp_profile(engine, &workload.seccomp, init_refuses)?;
    let image = account.add_to(engine, &options.image).await?;

    let mut security = vec![format!("seccomp={profile}")];
    security.extend(options.no_new_privileges.then(|| "no-new-privileges".into()));
    let is_free = |folder: &&str| mounts.iter().all(|it| it.target.as_deref() != Some(folder));
    let scratch = ["/tmp", "/var/tmp"].into_iter().filter(|_| options.readonly_root);
    let scratch = scratch.filter(is_free).map(|folder| (folder.into(), "exec,mode=1777".into()));
    // runc 1.1.5 gives a tmpfs the mode of the folder that it covers, so it needs an owner.
    let owner = account.tmpfs_owner(engine);
    let sized = workload.scratch.iter().map(|it| {
        Ok((utf8(it.target.as_os_str())?, format!("exec,mode=1777,{owner},size={}", it.bytes)))
    });
    let scratch = scratch.map(Ok).chain(sized).collect::<Result<_>>()?;
    let hosts = options.hosts.iter().map(|(name, address)| format!("{name}:{address}"));
    // Podman would put its gateway in `/etc/hosts` under these names, and no `host:` port is there.
    let is_unset = |alias: &&str| options.hosts.iter().all(|(name, _)| name != alias);
    let aliases = HOST_ALIASES.into_iter().filter(|_| engine.client.is_podman()).filter(is_unset);
    let hosts = hosts.chain(aliases.map(|alias| format!("{alias}:127.0.0.1")));
    let host_config = HostConfig {
        cgroup_parent: Some(engine.cgroup_parent(lease)),
        cap_drop: Some(vec!["ALL".into()]),
        cap_add: options.as_root.then(root_capabilities),
        security_opt: Some(security),
        readonly_rootfs: Some(options.readonly_root),
        init: Some(false),
        network_mode: options.network.clone(),
        extra_hosts: Some(hosts.collect()),
        tmpfs: Some(scratch),
        mounts: Some(mounts),
        ..limits(workload.resources)
    };
    let mut labels: HashMap<_, _> = options.labels.iter().cloned().collect();
    labels.insert("agentbox.sandbox".into(), lease.id.to_string());
    if options.as_root {
        labels.insert(OWNER_LABEL.into(), format!("{}:{}", getuid().as_raw(), getgid().as_raw()));
    }
    let attached = Some(streams.descriptors.is_some());
    let mut body = ContainerCreateBody {
        env: Some(environment(workload, &options.image, &account)),
        user: Some(account.user()),
        working_dir: Some(utf8(placement.start.as_os_str())?),
        labels: Some(labels),
        tty: Some(matches!(streams.terminal, Terminal::New(_))),
        open_stdin: attached,
        stdin_once: attached,
        attach_stdin: attached,
        attach_stdout: attached,
        attach_stderr: attached,
        host_config: Some(host_config),
        ..under_init(
            engine,
            image,
            workload.command.iter().map(|it| utf8(it)).collect::<Result<_>>()?,
        )
    };
    body.entrypoint.get_or_insert_default().extend(init_refuses.then(|| REFUSE_PTRACE.into()));
    Ok((body, profile_file))
}

/// A container in which nothing of the image runs but `command`, and that only past the gate.
pub fn under_init(engine: &Engine, image: String, command: Vec<String>) -> ContainerCreateBody {
    let words = [paths::SANDBOX_INIT].into_iter().chain(engine.is_gvisor.then_some(UNDER_GVISOR));
    ContainerCreateBody {
        image: Some(image),
        entrypoint: Some(words.map(Into::into).collect()),
        cmd: Some(command),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        ..Default::default()
    }
}

pub fn root_capabilities() -> Vec<String> {
    ROOT_CAPABILITIES.iter_names().map(|(name, _)| name.into()).collect()
}

fn environment(workload: &Workload, image: &Image, account: &Account) -> Vec<String> {
    let mut variables = workload.environment.clone();
    variables.entry("HOME".into()).or_insert(account.home.into());
    if let Some(programs) = account.own_programs() {
        let path = format!("{programs}:{}", image.variable("PATH").unwrap_or(DEFAULT_PATH));
        variables.entry("PATH".into()).or_insert(path);
    }
    variables.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn limits(Resources { memory, cpus, pids }: Resources) -> HostConfig {
    let signed = |limit: u64| limit.try_into().unwrap_or(i64::MAX);
    HostConfig {
        memory: memory.map(signed),
        // Memory and swap together.
        memory_swap: memory.map(signed),
        // As on a host, and not the engine's 64 MiB. What is in it counts as memory.
        shm_size: Some(signed(memory.unwrap_or(rustix::system::sysinfo().totalram / 2))),
        cpu_period: cpus.map(|_| CPU_PERIOD_MICROSECONDS),
        cpu_quota: cpus.map(|cpus| (cpus * CPU_PERIOD_MICROSECONDS as f64).ceil() as i64),
        pids_limit: pids.map(signed),
        ..Default::default()
    }
}

fn seccomp_profile(
    engine: &Engine,
    choice: &Seccomp,
    init_refuses: bool,
) -> Result<(String, Option<File>)> {
    let profile = match choice {
        Seccomp::Unconfined => return Ok(("unconfined".into(), None)),
        Seccomp::Allowlist if init_refuses => return allowlist(engine, &["ptrace"]),
        Seccomp::Allowlist => return allowlist(engine, &[]),
        Seccomp::AllowlistAndPtrace => return allowlist(engine, &seccomp::TRACING),
        Seccomp::File(path) => {
            let read = || -> Result<serde_json::Map<_, _>> {
                Ok(serde_json::from_slice(&fs::read(path)?)?)
            };
            let advice = || format!("cannot use {} as a seccomp profile in JSON", path.display());
            serde_json::to_string(&read().with_context(advice)?)?
        }
    };
    seccomp_option(engine, profile)
}

/// The allowlist and these calls. It guards the host's kernel, which under gVisor gets none of them.
pub fn allowlist(engine: &Engine, more: &[&'static str]) -> Result<(String, Option<File>)> {
    match engine.is_gvisor {
        true => Ok(("unconfined".into(), None)),
        false => seccomp_option(engine, seccomp::profile(more)),
    }
}

/// Docker takes the profile itself. Podman takes a path, and gets one that no sandbox can swap.
fn seccomp_option(engine: &Engine, profile: String) -> Result<(String, Option<File>)> {
    if !engine.client.is_podman() {
        return Ok((profile, None));
    }
    let mut file = File::from(memfd_create("seccomp", MemfdFlags::CLOEXEC)?);
    file.write_all(profile.as_bytes())?;
    Ok((format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()), Some(file)))
}
