//! The same interface on the system bus, where there is one, with a signal for denials.

use std::{sync::Arc, time::Duration};

use agentbox_api::{BUS_NAME, OBJECT_PATH};
use anyhow::Result;
use tokio::{sync::broadcast::error::RecvError, time::timeout};
use zbus::{Connection, connection::Builder, object_server::SignalEmitter};

use super::interface::{Interface, Peer};
use crate::daemon::Daemon;

const PATIENCE: Duration = Duration::from_secs(5);

pub async fn offer_on_bus(daemon: &Arc<Daemon>) {
    let interface = Interface { daemon: daemon.clone(), peer: Peer::Bus };
    let builder = Builder::system().name(BUS_NAME).serve_at(OBJECT_PATH, interface);
    // The name is granted only under the policy that also keeps the signal from other users.
    match timeout(PATIENCE, builder.build()).await {
        Ok(Ok(connection)) => drop(tokio::spawn(signal_denials(daemon.clone(), connection))),
        Ok(Err(error)) => log::debug!("not on the system bus: {error}"),
        Err(_) => log::warn!("not on the system bus, which does not answer"),
    }
}

async fn signal_denials(daemon: Arc<Daemon>, connection: Connection) -> Result<()> {
    let emitter = SignalEmitter::new(&connection, OBJECT_PATH)?;
    let mut entries = daemon.host.announcer.entries.subscribe();
    loop {
        let (owner, entry) = match entries.recv().await {
            Err(RecvError::Lagged(_)) => continue,
            announced => *announced?,
        };
        Interface::denied(&emitter, entry.sandbox.as_str(), owner, &serde_json::to_string(&entry)?)
            .await?;
    }
}
