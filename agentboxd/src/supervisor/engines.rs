//! Following the container engines, to adopt labelled containers that were started without the
//! agentbox runtime or hook.

use std::{collections::HashMap, io::ErrorKind, path::Path, pin::pin, sync::Arc, time::Duration};

use agentbox_api::{Adoption, POLICY_LABEL};
use agentbox_engine::{Client, DOCKER_PID_FILES, DOCKER_SOCKET, Error, Limit, PODMAN_SOCKET};
use anyhow::anyhow;
use bollard::query_parameters::{EventsOptions, KillContainerOptions};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use rustix::process::Signal;
use tokio::{net::UnixStream, sync::mpsc, time::timeout};

use super::{
    adoption::{Stage, Unconfinable, adopt},
    parts::Supervisor,
};
use crate::{health::Subject, host::process::Process};

/// The networks that an engine has from the start.
const WITHOUT_RESOLVER: [&str; 4] = ["bridge", "host", "none", "podman"];
const RETRY: Duration = Duration::from_millis(500);
/// An engine that is starting or stopping fails a few times.
const TOLERATED_FAILURES: u32 = 20;
/// How long an unconfined container is left to an engine that has been asked to kill it.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

pub fn watch(supervisor: &Arc<Supervisor>) {
    for socket in [DOCKER_SOCKET, PODMAN_SOCKET] {
        tokio::spawn(keep_following(supervisor.clone(), socket));
    }
}

/// Under systemd, a call to Docker's socket would start an engine that the administrator has stopped.
fn is_worth_calling(socket: &str) -> bool {
    let exists = |path: &str| Path::new(path).exists();
    let may_be_activated = socket == DOCKER_SOCKET && exists("/run/systemd/system");
    exists(socket) && (!may_be_activated || DOCKER_PID_FILES.into_iter().any(exists))
}

async fn keep_following(supervisor: Arc<Supervisor>, socket: &'static str) {
    let mut failures = 0;
    loop {
        if is_worth_calling(socket)
            && let Err(error) = follow(&supervisor, socket, &mut failures).await
            && let is_stuck = !matches!(error, Error::Api(_))
            && (is_stuck || is_worth_calling(socket) && is_listening(socket).await)
        {
            let error = anyhow::Error::new(error);
            log::debug!("lost the engine at {socket}: {error:#}");
            failures += 1;
            if is_stuck || failures == TOLERATED_FAILURES {
                let problem = format!("ungated containers of {socket} go unnoticed: {error:#}");
                supervisor.health.set_problem(Subject::Engine(socket), problem);
            }
        } else {
            failures = 0;
            supervisor.health.clear_problem(Subject::Engine(socket));
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// A socket whose queue is full has an engine behind it, which accepts no connection.
async fn is_listening(socket: &str) -> bool {
    UnixStream::connect(socket).await.err().is_none_or(|it| it.kind() == ErrorKind::WouldBlock)
}

async fn follow(
    supervisor: &Arc<Supervisor>,
    socket: &'static str,
    failures: &mut u32,
) -> Result<(), Error> {
    let engine = Client::connect(socket).await?;
    // Events are asked for from before the listing, so that no start falls between the two.
    let since = Some((Timestamp::now().as_second() - 1).to_string());
    let mut outcome = Ok(());
    for id in engine.running_with(POLICY_LABEL).await? {
        outcome = outcome.and(reconcile(supervisor, &engine, &id).await);
    }
    outcome?;
    *failures = 0;
    supervisor.health.clear_problem(Subject::Engine(socket));

    // Podman 4 cannot filter events by a label without its value.
    let filters = [("type", "container"), ("event", "start")];
    let filters = HashMap::from(filters.map(|(key, value)| (key.into(), vec![value.into()])));
    let options = EventsOptions { since, until: None, filters: Some(filters) };
    let (sender, mut started) = mpsc::channel(1);
    let listen = engine.call(Limit::WhileAlive, |it| async move {
        let mut starts = pin!(it.events(Some(options)));
        while let Some(start) = starts.try_next().await? {
            if let Some(actor) = start.actor
                && actor.attributes.is_some_and(|labels| labels.contains_key(POLICY_LABEL))
            {
                let _ = sender.send(actor.id.unwrap_or_default()).await;
            }
        }
        Ok(())
    });
    let mut listen = pin!(listen);
    // An adoption must not be cut short, so the end of the events is seen only between two.
    loop {
        tokio::select! {
            biased;
            Some(id) = started.recv() => reconcile(supervisor, &engine, &id).await?,
            outcome = &mut listen => return outcome,
        }
    }
}

async fn reconcile(supervisor: &Arc<Supervisor>, engine: &Client, id: &str) -> Result<(), Error> {
    let Some(container) = engine.inspect(id).await? else { return Ok(()) };
    let policy = container.label(POLICY_LABEL).map(String::from);
    let process = container.state.pid.try_into().ok().and_then(|pid| Process::find(pid).ok());
    let (Some(policy), Some(process)) = (policy, process) else { return Ok(()) };
    let has_resolver = container.networks().any(|name| !WITHOUT_RESOLVER.contains(&name));
    let adoption = Adoption {
        container: id.into(),
        name: container.name,
        policy,
        pid: process.pid,
        ..Adoption::default()
    };
    let stage = Stage::Running { has_resolver };
    let adopted = match is_foreign(process, id) {
        true => Err(anyhow!("its engine is in a virtual machine or outside this PID namespace")),
        false => adopt(supervisor, adoption, stage).await,
    };
    let Err(error) = adopted else { return Ok(()) };
    let (health, subject) = (supervisor.health.clone(), Subject::Container(id.into()));
    health.set_problem(
        subject.clone(),
        format!("the labelled container {id} could not be armed: {error:#}"),
    );
    tokio::spawn(async move {
        process.ended().await;
        health.clear_problem(subject);
    });
    if error.is::<Unconfinable>() {
        kill(engine, id, process).await;
    }
    Ok(())
}

/// An engine such as Docker Desktop counts pids in a namespace of its own, so the number may be
/// that of an unrelated process here. Nothing of such a process names the container.
fn is_foreign(process: Process, id: &str) -> bool {
    ["cgroup", "mountinfo", "cmdline"].into_iter().all(|file| {
        let content = process.read(file);
        content.is_ok_and(|content| !String::from_utf8_lossy(&content).contains(id))
    })
}

/// Asks the engine first, since a restart policy would undo a kill that it did not make.
async fn kill(engine: &Client, id: &str, process: Process) {
    log::warn!("killing the labelled container {id}, which would run unconfined");
    let options = KillContainerOptions { signal: "KILL".into() };
    let killed = engine.call(Limit::Query, |it| it.kill_container(id, Some(options)));
    let killed = timeout(KILL_TIMEOUT, killed).await;
    if !matches!(killed, Ok(Ok(())))
        && let Err(error) = process.signal(Signal::KILL)
    {
        log::debug!("cannot kill the process of {id}: {error}");
    }
}
