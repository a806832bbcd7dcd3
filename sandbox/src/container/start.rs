//! Has the engine create and start a container, and waits until its init has passed the gate.

use std::{path::PathBuf, pin::pin};

use agentbox_api::{Request, log::printable};
use agentbox_init::Event;
use tokio::time::timeout;

use super::{
    account::Account,
    body, mounts,
    options::Container,
    running::{self, Handle, Running},
};
use crate::{
    backend::{self, Backend, Launch},
    caller::Caller,
    connection::{self, Connection},
    engine::{container_name, reaper::Reaper},
    error::{Error, Result},
    lease::Lease,
    placement::Placement,
    streams::Terminal,
    workload::Workload,
};

impl Backend for Container {
    type Running = Running;

    /// A container's limits are the engine's business.
    fn request(&self, _: &Workload) -> Request {
        let engine_resolver = self.network.as_ref().map(|_| true);
        Request { engine_resolver, ..backend::plain_request(agentbox_api::Backend::Container) }
    }

    fn mount_point(&self, workload: &Workload) -> Option<PathBuf> {
        Some(Account::new(self, workload).expand(&self.mount_point))
    }

    fn shared(
        &self,
        workload: &Workload,
        placement: &Placement,
        _: &Caller,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        Ok(mounts::shared_paths(self, workload, placement))
    }

    async fn start(
        self,
        Launch { lease, workload, placement, caller, streams, events }: Launch<'_>,
        ready: impl Future<Output = Result<()>> + Send,
    ) -> Result<Running> {
        let checked = self.network.iter().try_for_each(|name| Self::check_network(name));
        let checked = checked.and(self.labels.iter().try_for_each(|it| Self::check_label(&it.0)));
        checked.map_err(|why| Error::Invalid(why.into()))?;
        let built = body::build(&self, &workload, &placement, &caller, lease, &streams).await;
        let (body, _profile) = built.map_err(Error::engine)?;

        let (engine, name) = (self.engine, container_name(&lease.id));
        let reaper = (!self.keep).then(|| Reaper::spawn(&engine, &name)).transpose();
        let reaper = reaper.map_err(Error::engine)?;
        let (streams, terminal) = (streams.descriptors, streams.terminal);
        let mut handle =
            Handle { engine, name, streams, terminal, attachment: None, reaper, _profile };
        let started = async {
            let created = match &handle.reaper {
                Some(reaper) => reaper.create(body).await,
                None => handle.engine.create(&handle.name, body).await,
            };
            created.map_err(Error::engine)?.into_iter().for_each(|warning| events.warn(warning));
            ready.await?;
            handle.attach().await?;
            start(&handle, lease, &workload).await
        };
        match started.await {
            Ok(init) => Ok(Running::new(handle, init, events)),
            Err(error) => {
                handle.remove().await;
                Err(error)
            }
        }
    }
}

async fn start(handle: &Handle, lease: &Lease, workload: &Workload) -> Result<Connection> {
    let Handle { engine, name, .. } = handle;
    // Before the start, so that the init finds us waiting however short its command is.
    let early = running::connect(lease).await?;
    if let Terminal::New(size) = handle.terminal {
        early.send(&agentbox_init::Request::Resize(size), Vec::new()).await?;
    }
    engine.start(name).await.map_err(Error::engine)?;

    let mut answer = pin!(running::first_event(lease, Some(early)));
    let status = tokio::select! {
        biased;
        answer = &mut answer => return accept(answer?, workload),
        status = engine.wait(name) => status.map_err(Error::engine)?,
    };
    if let Ok(answer) = timeout(running::LAST_WORDS, answer).await {
        return accept(answer?, workload);
    }
    let why = match &handle.attachment {
        Some(attachment) => attachment.drained(engine).await.ok().and(None),
        None => engine.last_words(name).await,
    };
    let why = why.as_deref().map(|why| printable(why.trim_start_matches("agentbox: ")));
    Err(Error::Setup(match why {
        Some(why) if status == running::REFUSED => why.into(),
        _ => format!("the container ended with status {status} before its command had started"),
    }))
}

fn accept((init, event): (Connection, Event), workload: &Workload) -> Result<Connection> {
    match event {
        Event::Started => Ok(init),
        Event::Failed(why) => {
            Err(connection::explain(why, &workload.command.first().cloned().unwrap_or_default()))
        }
        _ => Err(Error::Ended),
    }
}
