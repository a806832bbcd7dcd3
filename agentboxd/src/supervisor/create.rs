//! Making a sandbox for a caller, who becomes its holder.

use std::sync::Arc;

use agentbox_api::{Error, Lease, Request};
use agentbox_policies::{Network, Rule, Rules};
use anyhow::Result;

use super::{
    activate::{activate, register},
    broker,
    change::PolicyEditor,
    parts::Supervisor,
    remove::{deactivate, delete_state},
};
use crate::{
    clock,
    error::failed,
    host::{limits::Limit, process::Process, roots, slice},
    policy::{CompiledPolicy, Fleet},
    sandbox::Sandbox,
    store::{Record, RecordFile, paths},
};

const MAX_INSPECTED_HOSTS: usize = 256;
const MAX_SOURCE_BYTES: usize = 200;

/// `network` is the request's policy, parsed. If this fails, nothing of the sandbox is left.
pub async fn create(
    supervisor: &Arc<Supervisor>,
    owner: u32,
    holder: Process,
    request: Request,
    network: Network,
) -> Result<Lease, Error> {
    let (mut rules, fleet) = (Rules::from(network), supervisor.config.fleet());
    rules.inspect = inspected_hosts(request.inspect.as_deref().unwrap_or_default())?;
    let policy = CompiledPolicy::new(&rules, request.backend, &fleet, clock::now())
        .map_err(Error::Invalid)?;
    let limits = Limit::all_in(&request).map_err(Error::Invalid)?;
    request.policy_source.as_deref().map_or(Ok(()), check_source)?;
    let quota = supervisor.options.max_sandboxes;
    let (id, name) = supervisor.registry.lock().reserve(owner, request.name, quota)?;
    let has_ca = !policy.inspected_hosts.is_empty();
    let record = Record {
        trusts_ca: has_ca,
        trusted_files: roots::bounded(request.trusted_files.filter(|_| has_ca)),
        policy_source: request.policy_source,
        has_broker: request.broker.unwrap_or(false),
        fleet_revision: fleet.revision,
        engine_resolver: request.engine_resolver.unwrap_or(false),
        ..Record::new(id.clone(), name.clone(), owner, request.backend, holder, rules)
    };
    let made = async {
        supervisor.kernel.protect_slice().await?;
        let cgroup = supervisor.kernel.cgroups.create(&id, &limits).await?;
        let record = RecordFile::create(record, supervisor.health.clone())?;
        let sandbox = supervisor.build_sandbox(record, policy, cgroup, Vec::new())?;
        start(supervisor, &sandbox, &fleet).inspect_err(|_| deactivate(supervisor, &sandbox))
    };
    let broker_port = match made.await {
        Ok(broker_port) => broker_port,
        Err(error) => {
            log::warn!("cannot make a sandbox for user {owner}: {error:#}");
            delete_state(supervisor, &id).await;
            return Err(failed(error));
        }
    };
    log::debug!("{name} ({id}) made for user {owner}");
    Ok(Lease {
        cgroup: slice::path_of(&id),
        slice: slice::unit_of(&id),
        runtime_dir: paths::view_dir(&id).display().to_string(),
        gate: agentbox_api::paths::INIT.into(),
        closes_abstract_sockets: supervisor.kernel.closes_abstract_sockets(),
        broker_port,
        has_ca: Some(has_ca),
        id,
        name,
    })
}

fn check_source(text: &str) -> Result<(), Error> {
    if text.len() <= MAX_SOURCE_BYTES && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "policy_source takes up to {MAX_SOURCE_BYTES} characters of printable ASCII"
    )))
}

fn inspected_hosts(texts: &[String]) -> Result<Vec<Rule>, Error> {
    if texts.len() > MAX_INSPECTED_HOSTS || texts.iter().any(|text| text.contains('{')) {
        return Err(Error::Invalid(format!(
            "credentials can have {MAX_INSPECTED_HOSTS} hosts at most"
        )));
    }
    let parse = |text: &String| {
        let rule = text.parse::<Rule>().map_err(|error| error.to_string())?;
        rule.check_inspectable().map(|()| rule)
    };
    texts.iter().map(parse).collect::<Result<_, _>>().map_err(Error::Invalid)
}

/// Returns the broker's port. `fleet` is what the sandbox's policy was compiled with.
fn start(
    supervisor: &Arc<Supervisor>,
    sandbox: &Arc<Sandbox>,
    fleet: &Arc<Fleet>,
) -> Result<Option<u16>> {
    register(supervisor, sandbox);
    sandbox.write_view();
    activate(supervisor, sandbox)?;
    sandbox.init_socket.lock().bind()?;
    // A reload may have come while the sandbox waited for its cgroup.
    if !Arc::ptr_eq(&supervisor.config.fleet(), fleet) {
        PolicyEditor::new(sandbox, &supervisor.config, &supervisor.health).follow_fleet(None)?;
    }
    let has_broker = sandbox.record.lock().has_broker;
    has_broker.then(|| broker::assign_port(sandbox, &supervisor.kernel.maps)).transpose()
}
