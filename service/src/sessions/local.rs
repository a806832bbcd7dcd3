//! The sessions on this machine, which this process holds.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use agentbox_sandbox::{Session, Streams};
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

use super::{
    live::{Info, Live, UNKNOWN},
    pool::Pool,
    spec::spec,
    tenant::Tenant,
};
use crate::{
    error::{Error, Result},
    hosts::Access,
    owner::Owner,
    settings::SessionSettings,
    template::Template,
};

const QUOTA_INTERVAL: Duration = Duration::from_millis(250);
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

type Key = (Owner, String);

/// Holds the session's room, so that this is free by the time that a caller sees the session gone.
struct Entry {
    session: Arc<Live>,
    _room: OwnedSemaphorePermit,
}

pub struct Local {
    template: Template,
    settings: SessionSettings,
    pool: Pool,
    room: Arc<Semaphore>,
    live: Mutex<HashMap<Key, Entry>>,
}

impl Local {
    pub fn new(template: Template, settings: SessionSettings) -> Arc<Self> {
        let pool = Pool::new(
            spec(&template, &settings, &template.hosts().usual()),
            settings.pool,
            template.say,
        );
        Arc::new(Self {
            room: Semaphore::new(settings.max).into(),
            template,
            settings,
            pool,
            live: Mutex::default(),
        })
    }

    pub async fn create(
        self: &Arc<Self>,
        owner: &Owner,
        id: String,
        tenant_id: Option<String>,
        access: Access,
    ) -> Result<Arc<Live>> {
        let full = |_| Error::Busy(format!("the service has its {} sessions", self.settings.max));
        let room = self.room.clone().try_acquire_owned().map_err(full)?;
        let tenant = match &tenant_id {
            Some(id) => Some(self.tenant(owner, id).await?),
            None => None,
        };
        let sandbox = self.start(&access, tenant.as_ref()).await?;

        let (key, created) = ((owner.clone(), id.clone()), Timestamp::now());
        let info = Info {
            id,
            sandbox: sandbox.id().to_string(),
            tenant: tenant_id,
            created,
            last_used: created,
            access,
        };
        let made = Arc::new(Live::new(sandbox, info));
        // Another call may have made one of this id meanwhile.
        let entry = Entry { session: made.clone(), _room: room };
        let session = self.lock().entry(key.clone()).or_insert(entry).session.clone();
        if Arc::ptr_eq(&session, &made) {
            tokio::spawn(self.clone().watch(key, made, tenant));
        }
        Ok(session)
    }

    pub fn get(&self, owner: &Owner, id: &str) -> Result<Arc<Live>> {
        self.lock()
            .get(&(owner.clone(), id.into()))
            .map(|it| it.session.clone())
            .inspect(|it| it.touch())
            .ok_or(UNKNOWN)
    }

    pub fn list(&self, owner: &Owner) -> Vec<Info> {
        self.lock()
            .iter()
            .filter(|(key, _)| key.0 == *owner)
            .map(|it| it.1.session.info())
            .collect()
    }

    pub async fn destroy(&self, owner: &Owner, id: &str) -> Result<()> {
        let entry = self.lock().remove(&(owner.clone(), id.into())).ok_or(UNKNOWN)?;
        let (sandbox, has_tenant) = (&entry.session.sandbox, entry.session.info().tenant.is_some());
        // An engine takes long over the rest, which `watch` sees to. But nothing may write to a
        // tenant's files once this has returned.
        if !has_tenant && matches!(timeout(KILL_TIMEOUT, sandbox.kill()).await, Ok(Ok(()))) {
            return Ok(());
        }
        Ok(sandbox.remove().await?)
    }

    /// Ends them all.
    pub async fn close(&self) {
        self.room.close();
        let (live, pooled) =
            (Vec::from_iter(self.lock().drain().map(|it| it.1.session)), self.pool.close());
        join_all(live.iter().map(|it| &it.sandbox).chain(&pooled).map(Session::remove)).await;
    }

    async fn tenant(&self, owner: &Owner, id: &str) -> Result<Tenant> {
        let storage = self.settings.storage.clone().unwrap_or(self.template.folder.join("tenants"));
        Tenant::open(&storage, owner, id, self.settings.tenant_quota_mb << 20).await
    }

    async fn start(&self, access: &Access, tenant: Option<&Tenant>) -> Result<Session> {
        if let Some(warm) = tenant.is_none().then(|| self.pool.take()).flatten() {
            if access.network != self.template.spec.network {
                warm.set_policy(&access.network, &access.public_only).await?;
            }
            return Ok(warm);
        }
        let mut spec = spec(&self.template, &self.settings, access);
        tenant.inspect(|it| it.mount_in(&mut spec.workload));
        Ok(Session::start(spec, Streams::null()).await?)
    }

    /// Removes a session that has ended, is idle, or has filled its tenant's storage.
    async fn watch(self: Arc<Self>, key: Key, session: Arc<Live>, tenant: Option<Tenant>) {
        let expired = async {
            while let Some(left) = self.settings.idle_timeout.checked_sub(session.idle_time()) {
                sleep(left).await;
            }
        };
        let overflow = async {
            let Some(tenant) = tenant else { return pending().await };
            tenant.overflow(QUOTA_INTERVAL).await;
            (self.template.say)(&format!(
                "ending {}, whose tenant is past its quota",
                session.sandbox.id()
            ));
        };
        tokio::select! {
            _ = session.sandbox.wait() => {}
            () = expired => {}
            () = overflow => {}
        }
        self.forget(&key, &session);
        if let Err(error) = session.sandbox.remove().await {
            (self.template.say)(&error.to_string());
        }
    }

    /// A new session may have the id by now.
    fn forget(&self, key: &Key, session: &Arc<Live>) {
        let mut live = self.lock();
        if live.get(key).is_some_and(|it| Arc::ptr_eq(&it.session, session)) {
            live.remove(key);
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Key, Entry>> {
        self.live.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
