//! The same interface on the system bus, where there is one, with a signal for denials.

use std::{sync::Arc, time::Duration};

use agentbox_api::{BUS_NAME, OBJECT_PATH};
use anyhow::Result;
use tokio::{
    sync::broadcast::error::RecvError,
    time::{sleep, timeout},
};
use zbus::{Connection, connection::Builder, object_server::SignalEmitter};

use super::access::{Interface, Peer};
use crate::{denial::Announcer, supervisor::Supervisor};

const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);

pub async fn offer_on_bus(supervisor: &Arc<Supervisor>) {
    match connect(supervisor).await {
        Ok(connection) => drop(tokio::spawn(keep_connected(supervisor.clone(), connection))),
        Err(error) => log::debug!("not on the system bus: {error:#}"),
    }
}

async fn connect(supervisor: &Arc<Supervisor>) -> Result<Connection> {
    let interface = Interface { supervisor: supervisor.clone(), peer: Peer::Bus };
    // The name is granted only under the policy that also keeps the signal from other users.
    let builder = Builder::system().method_timeout(TIMEOUT).name(BUS_NAME);
    let builder = builder.serve_at(OBJECT_PATH, interface);
    Ok(timeout(TIMEOUT, builder.build()).await??)
}

/// Sends the signals, and connects again whenever the bus has restarted.
async fn keep_connected(supervisor: Arc<Supervisor>, mut connection: Connection) {
    loop {
        tokio::select! {
            Err(error) = signal_denials(&supervisor.denial_sinks.announcer, &connection) => log::debug!("{error:#}"),
            () = connection.closed() => {}
        }
        let _ = connection.close().await;
        connection = loop {
            sleep(RETRY).await;
            if let Ok(connection) = connect(&supervisor).await {
                break connection;
            }
        };
    }
}

async fn signal_denials(announcer: &Announcer, connection: &Connection) -> Result<()> {
    let emitter = SignalEmitter::new(connection, OBJECT_PATH)?;
    let mut entries = announcer.entries.subscribe();
    loop {
        let (owner, entry) = match entries.recv().await {
            Err(RecvError::Lagged(_)) => continue,
            announced => *announced?,
        };
        Interface::denied(&emitter, entry.sandbox.as_str(), owner, &serde_json::to_string(&entry)?)
            .await?;
    }
}
