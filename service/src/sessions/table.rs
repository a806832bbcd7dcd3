//! Makes sessions, finds them for their owners, and ends them.

use std::sync::Arc;

use agentbox_sandbox::Command;
use uuid::Uuid;

use super::{
    live::{Info, Live},
    local::Local,
    pip,
    pods::Pods,
};
use crate::{
    error::{Error, Result},
    owner::Owner,
    settings::SessionSettings,
    template::Template,
};

const MAX_ID_BYTES: usize = 128;

/// An empty field is not given.
pub struct NewSession {
    pub id: String,
    pub tenant: String,
    pub hosts: Vec<String>,
}

pub struct Sessions {
    template: Template,
    store: Store,
}

enum Store {
    Local(Arc<Local>),
    Pods(Arc<Pods>),
}

impl Sessions {
    pub async fn new(template: Template, settings: SessionSettings) -> Result<Arc<Self>> {
        let store = match template.pod() {
            Some(pod) => {
                Store::Pods(Pods::new(pod.client.clone(), template.clone(), settings).await?)
            }
            None => Store::Local(Local::new(template.clone(), settings)),
        };
        Ok(Arc::new(Self { template, store }))
    }

    /// Returns the session that has this id, if there is one.
    pub async fn create(&self, owner: &Owner, new: NewSession) -> Result<Arc<Live>> {
        let id = if new.id.is_empty() { Uuid::new_v4().to_string() } else { new.id };
        if id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
            return Err(Error::Invalid(format!(
                "session_id can have {MAX_ID_BYTES} bytes, and no control character"
            )));
        }
        match self.get(owner, &id).await {
            Err(Error::NotFound(_)) => {}
            existing => return existing,
        }
        let hosts = self.template.hosts();
        let access = if new.hosts.is_empty() { hosts.usual() } else { hosts.grant(&new.hosts)? };
        let tenant = Some(new.tenant).filter(|it| !it.is_empty());
        match &self.store {
            Store::Local(it) => it.create(owner, id, tenant, access).await,
            Store::Pods(it) => it.create(owner, id, tenant, access).await,
        }
    }

    /// This counts as a use.
    pub async fn get(&self, owner: &Owner, id: &str) -> Result<Arc<Live>> {
        match &self.store {
            Store::Local(it) => it.get(owner, id),
            Store::Pods(it) => it.get(owner, id).await,
        }
    }

    pub async fn describe(&self, session: Arc<Live>) -> Result<Info> {
        match &self.store {
            Store::Local(_) => Ok(session.info()),
            Store::Pods(_) => Pods::describe(session).await,
        }
    }

    /// The oldest first.
    pub async fn list(&self, owner: &Owner) -> Result<Vec<Info>> {
        let mut own = match &self.store {
            Store::Local(it) => it.list(owner),
            Store::Pods(it) => it.list(owner).await?,
        };
        own.sort_by_key(|it| it.created);
        Ok(own)
    }

    pub async fn destroy(&self, owner: &Owner, id: &str) -> Result<()> {
        match &self.store {
            Store::Local(it) => it.destroy(owner, id).await,
            Store::Pods(it) => it.destroy(owner, id).await,
        }
    }

    pub async fn set_hosts(&self, session: &Arc<Live>, hosts: &[String]) -> Result<()> {
        let access = self.template.hosts().grant(hosts)?;
        match &self.store {
            Store::Local(_) => session.set_access(access).await,
            Store::Pods(it) => it.set_access(session, access).await,
        }
    }

    pub fn pip_install(&self, session: &Live, packages: &[String]) -> Result<Command> {
        pip::command(packages, &self.template.pip_hosts, &session.info().access.network)
    }

    /// Ends those that this process holds. Pods are left to the other replicas.
    pub async fn close(&self) {
        if let Store::Local(it) = &self.store {
            it.close().await;
        }
    }
}
