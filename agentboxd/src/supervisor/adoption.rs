//! Containers that an engine started by itself, and that a label gives a policy; and pods.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use agentbox_api::{Adoption, Backend, SandboxName};
use agentbox_policies::Rules;
use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{
    activate::{activate, register},
    arming::NameFiles,
    change::{NO_OBJECT, PolicyEditor, UNKNOWN_POLICY},
    gvisor,
    inspection::ca,
    parts::Supervisor,
    pods,
    remove::remove,
};
use crate::{
    clock,
    host::{
        addresses::HostAddresses, cgroup::Cgroup, mounts::MountTable, name_service::Hosts,
        privileges, process::Process, roots, runtime, slice,
    },
    kernel::maps::Maps,
    policy::{CompiledPolicy, Fleet},
    sandbox::Sandbox,
    store::{
        Record, RecordFile, pod_policy,
        record::{Adopted, AdoptedPod},
        staged,
    },
};

/// Where Docker's resolver listens in a container on a network of the user's.
const DOCKER_RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);
const MAX_EARLIER_SOCKETS: usize = 65_536;

const UNGATED: &str = "ungated: it ran before its firewall was in place; start it through the agentbox runtime or hook";

/// How far a container had got when the daemon learned of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The agentbox runtime or hook holds it, and it has run nothing.
    Created,
    Running {
        /// Whether the engine says that it is on a network with a resolver.
        has_resolver: bool,
    },
}

/// The error for a container that no daemon could confine, and that must not go on running.
#[derive(Debug)]
pub struct Unconfinable(String);

impl fmt::Display for Unconfinable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unconfinable {}

/// Confines a container until its first process ends. It does nothing for one that is confined.
pub async fn adopt(supervisor: &Arc<Supervisor>, adoption: Adoption, stage: Stage) -> Result<()> {
    let Supervisor { kernel, registry, .. } = &**supervisor;
    let process = Process::find(adoption.pid).context("the container's process has gone")?;
    let path = process.cgroup()?;
    if let Some(setup) = adoption.gvisor.as_ref().filter(|_| slice::contains(&path)) {
        let mut all = registry.lock().all().into_iter();
        let sandbox = all.find(|it| Path::new(&path).starts_with(&it.cgroup.path));
        let sandbox = sandbox.context("its sandbox has ended")?;
        return supervisor.arming().arm_gvisor(&sandbox, process, setup).await;
    }
    // One that agentboxctl started has its policy already, whatever its image is labelled. One that
    // was adopted may have changed its mounts since, so it must not be checked again.
    if slice::contains(&path) || registry.lock().has_adopted_process(process) {
        return Ok(());
    }
    let root = adoption.root.as_deref().unwrap_or_default();
    let is_confinable = adoption.gvisor.is_some() || !runtime::has_own_kernel(process, root)?;
    ensure!(is_confinable, Unconfinable(runtime::OWN_KERNEL.into()));
    let own = match &adoption.pod {
        Some(pod) => pods::cgroup_of(pod, &path),
        None => own_cgroup(&path, &adoption.container),
    };
    let path = own.ok_or_else(|| {
        Unconfinable(format!(
            "the container has no cgroup of its own in the v2 hierarchy: it is in {path}"
        ))
    })?;
    let cgroup = kernel.cgroups.open(&path)?;
    let pod = match &adoption.pod {
        Some(pod) => Some(pods::describe(pod, &adoption.policy, process).await?),
        None => None,
    };
    let is_pod = pod.is_some();

    // The runtime and the engine's start event both report each start, and may do so at once.
    let _adoptions = supervisor.adoption_lock.lock().await;
    if registry.lock().has_adopted_process(process) {
        return Ok(());
    }
    let is_taken = registry.lock().get(cgroup.id).is_some();
    ensure!(!is_taken, "the container's cgroup is still another sandbox's");
    let is_in_maps = kernel.maps.lock().sandbox(cgroup.id).is_some();
    ensure!(!is_in_maps, "it is confined by state that this daemon cannot read");

    let gvisor =
        adoption.gvisor.as_ref().map(|it| gvisor::start::inspect(it, &cgroup)).transpose()?;
    let mut files = match &adoption.gvisor {
        Some(setup) => NameFiles::of_gvisor(setup),
        None => NameFiles::read(process, root.into()).await?,
    };
    // The workload may have written these files, in this start or an earlier one. So only what it
    // cannot have forged, or would gain nothing by, is kept.
    let is_fresh = gvisor.is_some()
        || stage == Stage::Created
            && MountTable::read(process.pid).has_engines_hosts_file(root, &adoption.container);
    // A pod's author could give an allowed name any address, by `hostAliases` or `dnsConfig`.
    if !is_fresh || is_pod {
        files.hosts = Hosts::default();
    }
    let host_addresses = supervisor.host_network.addresses();
    files
        .resolv_conf
        .servers
        .retain(|server| !is_pod && is_engines_resolver(server, stage, &host_addresses));

    let fleet = supervisor.config.fleet();
    let has_resolver = !files.resolv_conf.servers.is_empty();
    // What cannot be confined does not run.
    let sandbox = match build(supervisor, &adoption, process, &cgroup, &fleet, has_resolver, pod) {
        Ok(sandbox) => sandbox,
        Err(error) => return cgroup.kill().await.and(Err(error)),
    };
    let armed = async {
        gvisor.map(|it| gvisor::start::record(&sandbox, it)).transpose()?;
        arm(supervisor, &sandbox, files, stage).await?;
        ca::install(&sandbox, gvisor.map_or(process, |it| it.gofer), root).await
    };
    if let Err(error) = armed.await {
        remove(supervisor, &sandbox).await;
        return Err(error);
    }
    if !is_pod && adoption.view.is_none() && sandbox.record.lock().trusts_ca {
        ca::replace_usual_bundle(&sandbox, process, root).await;
    }

    // A change that came while it was armed found no pod. A failure is reported as a problem.
    let _ = PolicyEditor::new(&sandbox, &supervisor.config, &supervisor.health).follow_object();
    let revision = sandbox.record.lock().pod.as_ref().map(|pod| pod.revision.clone());
    match revision {
        Some(revision) if revision.is_empty() => sandbox.flag(NO_OBJECT),
        None if !fleet.policies.contains_key(&adoption.policy) => sandbox.flag(UNKNOWN_POLICY),
        _ if sandbox.is_audited() => {
            log::warn!("{} is in audit mode: its policy is not enforced", sandbox.name);
        }
        _ => {}
    }
    if stage != Stage::Created {
        sandbox.flag(UNGATED);
    }
    // The gofer has the mounts.
    let process = gvisor.map_or(process, |it| it.gofer);
    for flag in privileges::flags(process, root, adoption.capabilities.as_deref()) {
        sandbox.flag(&flag);
    }
    Ok(())
}

/// Once armed, the workload cannot serve DNS at any address. But one that is already running may be
/// listening at Docker's address itself, if Docker is not.
fn is_engines_resolver(server: &SocketAddr, stage: Stage, host: &HostAddresses) -> bool {
    server.ip() == DOCKER_RESOLVER && stage != Stage::Running { has_resolver: false }
        || !server.ip().is_loopback() && host.contains(server.ip())
}

/// A folder for a container with this named policy to mount, if it will have a CA.
pub fn stage_view(fleet: &Fleet, policy: &str) -> Result<Option<PathBuf>> {
    let policy = compile(&named(fleet, policy), fleet)?;
    (!policy.inspected_hosts.is_empty()).then(staged::create).transpose()
}

/// An unknown name gives a policy that allows nothing.
fn named(fleet: &Fleet, name: &str) -> Rules {
    fleet.policies.get(name).cloned().unwrap_or_default().into()
}

fn compile(rules: &Rules, fleet: &Fleet) -> Result<CompiledPolicy> {
    CompiledPolicy::new(rules, Backend::Container, fleet, clock::now()).map_err(|it| anyhow!(it))
}

fn build(
    supervisor: &Supervisor,
    adoption: &Adoption,
    process: Process,
    cgroup: &Cgroup,
    fleet: &Fleet,
    engine_resolver: bool,
    mut pod: Option<AdoptedPod>,
) -> Result<Arc<Sandbox>> {
    let mut rules = Rules::default();
    let (name, label) = match &mut pod {
        Some(pod) => {
            pod.revision = pod_policy::load(pod, &mut rules)?;
            (Some(pods::name_of(&pod.identity)), pod.object().unwrap_or_default())
        }
        None => {
            rules = named(fleet, &adoption.policy);
            (adoption.name.clone(), adoption.policy.clone())
        }
    };
    let policy = compile(&rules, fleet)?;
    let name = sandbox_name(name.as_deref().unwrap_or(&adoption.container));
    let id = supervisor.registry.lock().reserve_id(0, &name)?;
    let record = Record {
        engine_resolver,
        trusts_ca: adoption.view.is_some() || !policy.inspected_hosts.is_empty(),
        trusted_files: roots::bounded(adoption.trusted_files.clone()),
        fleet_revision: fleet.revision,
        adopted: Some(Adopted {
            container: adoption.container.clone(),
            policy: label,
            cgroup: cgroup.path.clone(),
            is_runtime_checked: true,
        }),
        pod,
        ..Record::new(id.clone(), name, 0, Backend::Container, process, rules)
    };
    (adoption.view.iter().try_for_each(|folder| staged::take(folder.as_ref(), &id)))
        .and_then(|()| RecordFile::create(record, supervisor.health.clone()))
        .and_then(|record| supervisor.build_sandbox(record, policy, cgroup.clone(), Vec::new()))
        .inspect_err(|_| supervisor.registry.lock().release(&id))
}

async fn arm(
    supervisor: &Arc<Supervisor>,
    sandbox: &Arc<Sandbox>,
    files: NameFiles,
    stage: Stage,
) -> Result<()> {
    register(supervisor, sandbox);
    sandbox.write_view();
    activate(supervisor, sandbox)?;
    supervisor.arming().arm_container(sandbox, sandbox.holder, files).await?;
    if stage != Stage::Created {
        end_earlier_connections(sandbox)?;
        let (cgroup, maps) = (sandbox.cgroup.clone(), supervisor.kernel.maps.clone());
        spawn_blocking(move || stamp_earlier_sockets(&cgroup, &maps)).await?;
    }
    Ok(())
}

/// The hooks drop their packets already, since they never saw them begin.
fn end_earlier_connections(sandbox: &Sandbox) -> Result<()> {
    let namespace = sandbox.namespace().context("the container has stopped")?;
    let connections = namespace.connections.list(&sandbox.cgroup.subtree())?.into_iter();
    connections
        .filter(|it| !it.is_local())
        .for_each(|it| namespace.connections.abort(it, &sandbox.cgroup));
    Ok(())
}

/// The hooks would take a listener that was made before they were attached for one of the host's.
fn stamp_earlier_sockets(cgroup: &Cgroup, maps: &Mutex<Maps>) {
    let sockets = cgroup.processes().into_iter().flat_map(Process::sockets);
    for socket in sockets.take(MAX_EARLIER_SOCKETS) {
        maps.lock().stamp_earlier(cgroup.id, &socket);
    }
}

/// The cgroup that is named for the container. An init inside moves itself further down.
fn own_cgroup(path: &str, container: &str) -> Option<String> {
    let name = path.find(container).filter(|_| !container.is_empty())?;
    let end = path[name..].find('/').map_or(path.len(), |length| name + length);
    Some(path[..end].into())
}

/// Engines allow dots, and names of any length.
fn sandbox_name(container: &str) -> SandboxName {
    let sanitize = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let name: String = container
        .trim_start_matches(|c: char| !c.is_ascii_alphanumeric())
        .chars()
        .map(sanitize)
        .take(63)
        .collect();
    name.parse().unwrap_or_else(|_| sandbox_name("container"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_container_name_makes_a_sandbox_name() {
        assert_eq!(sandbox_name("/app_agent.1").as_str(), "app_agent-1");
        assert_eq!(sandbox_name("/").as_str(), "container");
        assert_eq!(sandbox_name(&"é9".repeat(99)).as_str().len(), 63);
    }
}
