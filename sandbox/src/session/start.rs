//! The steps of a start that all back ends share.

use agentbox_api::{Request, trust::Trust};
use agentbox_policies::Rule;

use super::{supervisor::Supervisor, time_limit};
use crate::{
    backend::{Backend, Launch},
    daemon::Daemon,
    error::{Error, Result},
    event::{self, Events},
    exposure::{check_exposure, check_sockets_for_gvisor},
    lease::{Lease, Public},
    native::Launcher,
    pod::{self, Pod},
    redaction::Guard,
    spec::{Confinement, Credentials, Spec},
    streams::Streams,
    workspace::Workspace,
};

pub async fn start<F: Future<Output = Result<()>> + Send>(
    daemon: Daemon,
    mut spec: Spec,
    streams: Streams,
    prepare: impl FnOnce(agentbox_api::Lease) -> F + Send,
) -> Result<(Supervisor, Events)> {
    spec.workload = spec.workload.resolved()?;
    if spec.credentials.as_ref().and_then(|it| it.args_at) > Some(spec.workload.command.len()) {
        return Err(Error::Invalid("`args_at` is beyond the end of the command".into()));
    }
    match spec.confinement.clone() {
        Confinement::Native(native) => {
            start_on(Launcher::spawn(native)?, daemon, spec, streams, prepare).await
        }
        Confinement::Container(container) => {
            if container.engine.is_gvisor && !spec.force {
                check_sockets_for_gvisor(&spec.workload)?;
            }
            start_on(container, daemon, spec, streams, prepare).await
        }
        Confinement::Pod(_) => {
            Err(Error::Invalid("a pod has no use for this daemon; use `Session::start`".into()))
        }
    }
}

pub async fn start_pod(pod: &Pod, spec: &Spec, streams: &Streams) -> Result<pod::Handle> {
    let refusals = [
        (streams.descriptors.is_some(), "main command, and so no streams; give them to `exec`"),
        (spec.credentials.is_some(), "credential broker, since no process holds it"),
        (spec.time_limit.is_some(), "time limit with a grace period; set its `lifetime`"),
        (spec.git.branch.is_some() || spec.git.record, "branch or record of its workspace"),
    ];
    if let Some((_, what)) = refusals.iter().find(|(is_asked, _)| *is_asked) {
        return Err(Error::Invalid(format!("a pod has no {what}")));
    }
    let Spec { name, workload, network, public_only, .. } = spec;
    pod::Handle::start(name.as_ref(), pod, workload, network, public_only).await
}

async fn start_on<F: Future<Output = Result<()>> + Send>(
    backend: impl Backend,
    daemon: Daemon,
    spec: Spec,
    streams: Streams,
    prepare: impl FnOnce(agentbox_api::Lease) -> F + Send,
) -> Result<(Supervisor, Events)> {
    let check = |spec: &Spec| {
        if spec.force { Ok(()) } else { check_exposure(&spec.workload, &spec.caller) }
    };
    check(&spec)?;
    let ((sender, events), mount_point) = (event::channel(), backend.mount_point(&spec.workload));
    let (workspace, spec, placement, watch) =
        Workspace::prepare(spec, mount_point, sender.clone()).await?;
    // Now with all that is redacted and protected.
    watch.iter().try_for_each(|_| check(&spec))?;

    let trust = Trust::new(|name| given_variable(&spec, name));
    let policy_source = spec.policy_source.clone();
    let Spec { name, mut workload, network, public_only, credentials, time_limit, caller, .. } =
        spec;
    let broker = credentials.as_ref().map(|it| &it.broker);
    let request = Request {
        name,
        policy: network.to_yaml(),
        broker: broker.map(|it| it.has_services()),
        inspect: broker.map(|it| it.inspected_hosts().iter().map(Rule::to_string).collect()),
        trusted_files: Some(trust.replaced_files),
        policy_source,
        ..backend.request(&workload)
    };
    let public = Public { everything: false, only: &public_only };
    let stderr = streams.stderr()?;
    let mut lease = Lease::create(daemon, request, public).await?;

    if lease.has_ca == Some(true) {
        workload
            .environment
            .extend(trust.variables.into_iter().map(|(name, it)| (name.into(), it)));
    }
    if let Some(Credentials { broker, args_at }) = &credentials {
        let arguments = broker.configure(lease.broker_port, &network, &mut workload.environment);
        if let &Some(at) = args_at {
            workload.command.splice(at..at, arguments);
        }
    }
    lease.serve(credentials.map(|it| it.broker), &caller, stderr, sender.clone());
    let guard = watch.map(|watch| {
        let shared = backend.shared(&workload, &placement, &caller)?;
        Guard::spawn(watch, &workload.workspace, &shared, &lease, sender.clone())
    });
    let guard = guard.transpose()?.unwrap_or_default();

    let ready = async {
        guard.ready().await?;
        workspace.begin(&lease).await?;
        if let Some(limit) = time_limit {
            time_limit::register(&lease, limit).await?;
        }
        prepare(lease.terms()).await
    };
    let launch = Launch { lease: &lease, workload, placement, caller, streams, events: sender };
    match backend.start(launch, ready).await {
        Ok(running) => {
            Ok((Supervisor::spawn(running, lease, time_limit, guard, workspace), events))
        }
        Err(error) => {
            let _ = lease.remove().await;
            workspace.finish().await;
            Err(error)
        }
    }
}

/// A variable of the workload's, or else of its image's.
fn given_variable(spec: &Spec, name: &str) -> Option<String> {
    spec.workload.environment.get(name).cloned().or_else(|| match &spec.confinement {
        Confinement::Native(_) | Confinement::Pod(_) => None,
        Confinement::Container(container) => container.image.variable(name).map(Into::into),
    })
}
