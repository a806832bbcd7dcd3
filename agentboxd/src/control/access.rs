//! Who made a call, and which sandboxes it may be about.

use std::sync::Arc;

use agentbox_api::Error;
use zbus::{Connection, fdo::DBusProxy, message::Header};

use super::caller::Caller;
use crate::{sandbox::Sandbox, supervisor::Supervisor};

const UNKNOWN_CALLER: &str = "the bus does not say who you are";

/// What one connection sees.
pub struct Interface {
    pub supervisor: Arc<Supervisor>,
    pub peer: Peer,
}

pub enum Peer {
    /// One caller, or why it is refused.
    Socket(Result<Caller, String>),
    /// Anyone: the bus says who sent each call.
    Bus,
}

impl Interface {
    pub(super) async fn caller(
        &self,
        bus: &Connection,
        call: &Header<'_>,
    ) -> Result<Caller, Error> {
        match (&self.peer, call.sender()) {
            (Peer::Socket(caller), _) => caller.clone(),
            (Peer::Bus, Some(sender)) => {
                let bus = DBusProxy::new(bus).await?;
                let who = bus.get_connection_credentials(sender.clone().into()).await;
                match who.ok().and_then(|who| who.unix_user_id().zip(who.process_id())) {
                    Some((uid, pid)) => Caller::new(&self.supervisor.registry, uid, pid),
                    None => Err(UNKNOWN_CALLER.into()),
                }
            }
            (Peer::Bus, None) => Err(UNKNOWN_CALLER.into()),
        }
        .map_err(Error::NotPermitted)
    }

    pub(super) async fn root(
        &self,
        bus: &Connection,
        call: &Header<'_>,
    ) -> Result<Arc<Supervisor>, Error> {
        match self.caller(bus, call).await?.uid {
            0 => Ok(self.supervisor.clone()),
            _ => Err(Error::NotPermitted("only root may do this: use sudo".into())),
        }
    }

    pub(super) async fn find(
        &self,
        bus: &Connection,
        call: &Header<'_>,
        sandbox: &str,
    ) -> Result<(Arc<Sandbox>, Caller), Error> {
        let caller = self.caller(bus, call).await?;
        Ok((self.supervisor.registry.lock().find(caller.uid, sandbox)?, caller))
    }

    /// Like [`Self::find`], for the methods that only the sandbox's holder may call.
    pub(super) async fn held(
        &self,
        bus: &Connection,
        call: &Header<'_>,
        sandbox: &str,
    ) -> Result<Arc<Sandbox>, Error> {
        self.caller(bus, call).await?.held(&self.supervisor.registry, sandbox)
    }
}
