//! Following the container engines, to catch labelled containers that passed no gate.

use std::{collections::HashMap, path::Path, pin::pin, sync::Arc, time::Duration};

use agentbox_api::{Adoption, POLICY_LABEL};
use anyhow::Result;
use bollard::{
    API_DEFAULT_VERSION, Docker,
    query_parameters::{EventsOptions, ListContainersOptions},
};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use tokio::net::UnixStream;

use crate::{
    daemon::Daemon,
    host::process::Process,
    sandbox::{self, Arrival},
};

/// Each socket, and a file that is there while it is worth calling. Calling Docker's socket under
/// systemd would start an engine that the administrator has stopped.
const ENGINES: [(&str, &str); 2] = [
    ("/run/docker.sock", "/run/docker.pid"),
    ("/run/podman/podman.sock", "/run/podman/podman.sock"),
];
/// The networks that an engine has from the start.
const WITHOUT_RESOLVER: [&str; 4] = ["bridge", "host", "none", "podman"];
const RETRY: Duration = Duration::from_millis(500);
/// An engine that is starting or stopping fails a few times.
const TOLERATED_FAILURES: u32 = 20;
const TIMEOUT_SECONDS: u64 = 120;

pub fn watch(daemon: &Arc<Daemon>) {
    for (socket, sign_of_life) in ENGINES {
        tokio::spawn(keep_following(daemon.clone(), socket, sign_of_life));
    }
}

async fn keep_following(daemon: Arc<Daemon>, socket: &str, sign_of_life: &str) {
    let (is_worth_calling, mut failures) = (|| Path::new(sign_of_life).exists(), 0);
    loop {
        if is_worth_calling()
            && let Err(error) = follow(&daemon, socket, &mut failures).await
            && is_worth_calling()
            && UnixStream::connect(socket).await.is_ok()
        {
            log::debug!("lost the engine at {socket}: {error:#}");
            failures += 1;
            if failures == TOLERATED_FAILURES {
                let problem = format!("ungated containers of {socket} go unnoticed: {error:#}");
                daemon.host.complain(socket, problem);
            }
        } else {
            failures = 0;
            daemon.host.withdraw(socket);
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn follow(daemon: &Arc<Daemon>, socket: &str, failures: &mut u32) -> Result<()> {
    let engine = Docker::connect_with_unix(socket, TIMEOUT_SECONDS, API_DEFAULT_VERSION)?;
    let engine = engine.negotiate_version().await?;
    // Events are asked for from before the listing, so that no start falls between the two.
    let since = Some((Timestamp::now().as_second() - 1).to_string());
    let filter = |pairs: &[(&str, &str)]| {
        Some(
            pairs
                .iter()
                .map(|&(key, value)| (key.into(), vec![value.into()]))
                .collect::<HashMap<_, _>>(),
        )
    };
    let labelled =
        ListContainersOptions { filters: filter(&[("label", POLICY_LABEL)]), ..Default::default() };
    let mut outcome = Ok(());
    for id in engine.list_containers(Some(labelled)).await?.into_iter().filter_map(|it| it.id) {
        outcome = outcome.and(reconcile(daemon, &engine, &id).await);
    }
    outcome?;
    *failures = 0;
    daemon.host.withdraw(socket);

    // Podman 4 cannot filter events by a label without its value.
    let filters = filter(&[("type", "container"), ("event", "start")]);
    let mut starts = pin!(engine.events(Some(EventsOptions { since, until: None, filters })));
    while let Some(start) = starts.try_next().await? {
        if let Some(actor) = start.actor
            && actor.attributes.is_some_and(|labels| labels.contains_key(POLICY_LABEL))
        {
            reconcile(daemon, &engine, &actor.id.unwrap_or_default()).await?;
        }
    }
    Ok(())
}

async fn reconcile(daemon: &Arc<Daemon>, engine: &Docker, id: &str) -> Result<()> {
    let container = match engine.inspect_container(id, None).await {
        Err(bollard::errors::Error::DockerResponseServerError { status_code: 404, .. }) => {
            return Ok(());
        }
        other => other?,
    };
    let policy = container.config.and_then(|config| config.labels?.remove(POLICY_LABEL));
    let process = container.state.and_then(|state| Process::find(state.pid?.try_into().ok()?).ok());
    let (Some(policy), Some(process)) = (policy, process) else { return Ok(()) };
    let networks = container.network_settings.and_then(|it| it.networks).unwrap_or_default();
    let has_resolver = networks.keys().any(|name| !WITHOUT_RESOLVER.contains(&name.as_str()));
    let adoption = Adoption {
        container: id.into(),
        name: container.name,
        policy,
        pid: process.pid,
        root: None,
        capabilities: None,
    };
    if let Err(error) = sandbox::adopt(daemon, adoption, Arrival::Ungated { has_resolver }).await {
        let (host, id) = (daemon.host.clone(), id.to_owned());
        host.complain(&id, format!("the labelled container {id} could not be armed: {error:#}"));
        tokio::spawn(async move {
            process.ended().await;
            host.withdraw(id);
        });
    }
    Ok(())
}
