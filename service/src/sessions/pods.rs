//! The sessions in a cluster. Their pods are the table, so any replica serves and ends any of them.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use agentbox_sandbox::{
    Confinement, Error as SandboxError, Session, Spec, Streams, ask_cluster, has_ended,
};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    live::{Info, Live, UNKNOWN},
    record::{self, ACCESS, OWNER, Record, SESSION, USED},
    spec::spec,
    tenant::Tenant,
};
use crate::{
    error::{Error, Result},
    hosts::Access,
    owner::Owner,
    settings::SessionSettings,
    template::{MANAGED, Template},
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// A use is written to the cluster at most this often, or ten times in an idle timeout.
const MAX_USE_INTERVAL: Duration = Duration::from_secs(30);
/// A start that has taken longer was left by a replica that died.
const MAX_START: Duration = Duration::from_secs(180);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const QUOTA_INTERVAL: Duration = Duration::from_secs(2);
const CALLS_AT_ONCE: usize = 16;

pub struct Pods {
    template: Template,
    settings: SessionSettings,
    api: Api<Pod>,
    /// All the service's pods, a moment ago.
    cache: reflector::Store<Pod>,
    /// The pods' names that this replica is making, which the cache may lack.
    starting: Mutex<Vec<Weak<str>>>,
    /// By their pods' UIDs, those that have calls under way here.
    attached: Mutex<HashMap<String, Weak<Live>>>,
}

impl Pods {
    pub async fn new(
        client: Client,
        template: Template,
        settings: SessionSettings,
    ) -> Result<Arc<Self>> {
        let (api, own) = (Api::<Pod>::default_namespaced(client), [MANAGED.0, MANAGED.1].join("="));
        // A watch would keep missing rights to itself.
        ask_cluster(api.list_metadata(&ListParams::default().labels(&own).limit(1))).await?;
        let (cache, writer) = reflector::store();
        let changes =
            watcher(api.clone(), watcher::Config::default().labels(&own)).default_backoff();
        let changes = changes.modify(|pod| pod.metadata.managed_fields = None);
        tokio::spawn(changes.reflect(writer).for_each(async |_| {}));
        let (starting, attached) = Default::default();
        let pods = Arc::new(Self { template, settings, api, cache, starting, attached });
        pods.cache.wait_until_ready().await.map_err(std::io::Error::other)?;
        tokio::spawn(pods.clone().keep_in_use());
        tokio::spawn(pods.clone().sweep());
        Ok(pods)
    }

    pub async fn create(
        &self,
        owner: &Owner,
        id: String,
        tenant: Option<String>,
        access: Access,
    ) -> Result<Arc<Live>> {
        let name = record::pod_name(owner, &id);
        let _room = self.reserve(&name)?;
        let (spec, began) = (self.spec(&name, owner, id, tenant, &access).await?, Instant::now());
        while began.elapsed() < MAX_START {
            match Session::start(spec.clone(), Streams::null()).await {
                Err(SandboxError::Exists(_)) => {}
                started => {
                    let sandbox = started?;
                    let pod = self.annotate(&name, USED, &Timestamp::now()).await?;
                    sandbox.detach()?;
                    return self.join(&pod);
                }
            }
            // Another call is making it, or the last of this id is still going.
            match ask_cluster(self.api.get_opt(&name)).await? {
                Some(pod) if record::info(&pod).is_some() => return self.join(&pod),
                Some(pod) if has_ended(&pod) => self.attach(&pod)?.remove().await?,
                _ => sleep(RETRY_INTERVAL).await,
            }
        }
        Err(Error::Busy("another call is still making this session".into()))
    }

    pub async fn get(&self, owner: &Owner, id: &str) -> Result<Arc<Live>> {
        let session = self.join(&self.find(owner, id).await?)?;
        let Info { sandbox, last_used, .. } = session.info();
        self.record_use(&sandbox, last_used).await?;
        session.touch();
        Ok(session)
    }

    pub async fn list(&self, owner: &Owner) -> Result<Vec<Info>> {
        let own = ListParams::default().labels(&format!("{OWNER}={}", record::owner_label(owner)));
        let pods = ask_cluster(self.api.list(&own)).await?;
        let sessions = Vec::from_iter(pods.iter().filter_map(|it| self.join(it).ok()));
        let infos = stream::iter(sessions).map(Self::describe).buffer_unordered(CALLS_AT_ONCE);
        let infos: Vec<_> = infos.collect().await;
        // One may have been destroyed meanwhile.
        infos.into_iter().filter(|it| !matches!(it, Err(Error::NotFound(_)))).collect()
    }

    /// The pod's record of its hosts is written after its policy, so a change that failed or
    /// overlapped another can leave it behind. The policy counts.
    pub async fn describe(session: Arc<Live>) -> Result<Info> {
        let network = match session.sandbox.pod_policy().await {
            Err(SandboxError::NotFound(_)) => return Err(UNKNOWN),
            network => network?,
        };
        let mut info = session.info();
        if info.access.network.allow != network.allow {
            info.access.hosts = network.allow.iter().map(ToString::to_string).collect();
        }
        Ok(info)
    }

    pub async fn destroy(&self, owner: &Owner, id: &str) -> Result<()> {
        let session = self.join(&self.find(owner, id).await?)?;
        // Nothing may write to a tenant's files once this has returned.
        Ok(match session.info().tenant {
            Some(_) => session.sandbox.remove().await,
            None => session.sandbox.kill().await,
        }?)
    }

    pub async fn set_access(self: &Arc<Self>, session: &Arc<Live>, access: Access) -> Result<()> {
        let (this, session) = (self.clone(), session.clone());
        // In a task, so that a caller who hangs up cannot leave it half done.
        let change = tokio::spawn(async move {
            session.set_access(access.clone()).await?;
            this.annotate(session.sandbox.name().as_str(), ACCESS, &access).await.map(drop)
        });
        change.await?
    }

    /// Replicas that make sessions in the same moment can together pass the limit.
    fn reserve(&self, name: &str) -> Result<Arc<str>> {
        let mut starting = lock(&self.starting);
        starting.retain(|it| it.strong_count() > 0);
        let running = self.cache.state().into_iter();
        let running = running.filter(|it| it.labels().contains_key(OWNER) && !has_ended(it));
        let mut others = HashSet::<Arc<str>>::from_iter(running.map(|it| it.name_any().into()));
        others.extend(starting.iter().filter_map(Weak::upgrade));
        others.remove(name);
        if others.len() >= self.settings.max {
            return Err(Error::Busy(format!("the service has its {} sessions", self.settings.max)));
        }
        let room = Arc::from(name);
        starting.push(Arc::downgrade(&room));
        Ok(room)
    }

    async fn spec(
        &self,
        name: &str,
        owner: &Owner,
        id: String,
        tenant: Option<String>,
        access: &Access,
    ) -> Result<Spec> {
        let mut spec = spec(&self.template, &self.settings, access);
        spec.name = name.parse().ok();
        let mut record = Record { id, created: Timestamp::now(), tenant: None };
        if let Some(id) = tenant {
            let (Some(storage), Some(claim)) = (&self.settings.storage, &self.settings.claim)
            else {
                return Err(Error::Forbidden(
                    "this service has no volume for tenants; its operator can add --claim".into(),
                ));
            };
            let tenant =
                Tenant::open(storage, owner, &id, self.settings.tenant_quota_mb << 20).await?;
            tenant.mount_in_pod(claim, &mut spec).await?;
            record.tenant = Some((id, tenant.allowance));
        }
        if let Confinement::Pod(pod) = &mut spec.confinement {
            pod.lifetime = self.settings.lifetime;
            pod.labels.insert(OWNER.into(), record::owner_label(owner));
            pod.annotations.insert(SESSION.into(), record::text(&record));
            pod.annotations.insert(ACCESS.into(), record::text(access));
        }
        Ok(spec)
    }

    async fn find(&self, owner: &Owner, id: &str) -> Result<Pod> {
        ask_cluster(self.api.get_opt(&record::pod_name(owner, id))).await?.ok_or(UNKNOWN)
    }

    /// The calls of one session on this replica share a [`Live`], and so its limits.
    fn join(&self, pod: &Pod) -> Result<Arc<Live>> {
        let (info, mut attached) = (record::info(pod).ok_or(UNKNOWN)?, lock(&self.attached));
        let entry = attached.entry(pod.uid().unwrap_or_default()).or_default();
        if let Some(session) = entry.upgrade() {
            session.refresh(info);
            return Ok(session);
        }
        let session = Arc::new(Live::new(self.attach(pod)?, info));
        *entry = Arc::downgrade(&session);
        Ok(session)
    }

    fn attach(&self, pod: &Pod) -> Result<Session> {
        Ok(Session::attach(self.api.clone().into_client(), pod)?)
    }

    async fn annotate(&self, name: &str, key: &str, value: &impl Serialize) -> Result<Pod> {
        let change = Patch::Merge(json!({"metadata": {"annotations": {key: record::text(value)}}}));
        Ok(ask_cluster(self.api.patch(name, &PatchParams::default(), &change)).await?)
    }

    async fn record_use(&self, name: &str, last: Timestamp) -> Result<()> {
        if age(last) >= self.use_interval() {
            self.annotate(name, USED, &Timestamp::now()).await?;
        }
        Ok(())
    }

    fn use_interval(&self) -> Duration {
        MAX_USE_INTERVAL.min(self.settings.idle_timeout / 10)
    }

    /// Tells the other replicas of the calls that are under way here.
    async fn keep_in_use(self: Arc<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            lock(&self.attached).retain(|_, it| it.strong_count() > 0);
            let is_busy = |pod: &Arc<Pod>| {
                let session = pod.uid().and_then(|uid| lock(&self.attached).get(&uid)?.upgrade());
                session.is_some_and(|it| it.is_busy())
            };
            let busy = self.cache.state().into_iter().filter(is_busy);
            let busy = Vec::from_iter(busy.filter_map(|it| record::info(&it)));
            let this = &self;
            let record =
                |it: Info| async move { drop(this.record_use(&it.sandbox, it.last_used).await) };
            stream::iter(busy).for_each_concurrent(CALLS_AT_ONCE, record).await;
        }
    }

    /// Removes the pods that have ended, are idle, or have filled their tenant's storage. Every replica does.
    async fn sweep(self: Arc<Self>) {
        // By the pods' UIDs. Each has a task, since a large tenant takes long to measure.
        let mut quotas = HashMap::new();
        loop {
            sleep(SWEEP_INTERVAL).await;
            let mut earlier = std::mem::take(&mut quotas);
            for pod in
                self.cache.state().iter().filter(|it| it.metadata.deletion_timestamp.is_none())
            {
                let uid = pod.uid().unwrap_or_default();
                let watch = || {
                    let task = self.clone().enforce_quota(pod.clone(), self.tenant_of(pod)?);
                    Some(AbortOnDropHandle::new(tokio::spawn(task)))
                };
                let quota =
                    earlier.remove(&uid).filter(|it: &AbortOnDropHandle<()>| !it.is_finished());
                quotas.extend(quota.or_else(watch).map(|it| (uid, it)));
                if self.is_over(pod) {
                    self.end(pod, false).await;
                }
            }
        }
    }

    async fn enforce_quota(self: Arc<Self>, pod: Arc<Pod>, tenant: Tenant) {
        tenant.overflow(QUOTA_INTERVAL).await;
        (self.template.say)(&format!("ending {}, whose tenant is past its quota", pod.name_any()));
        self.end(&pod, true).await;
    }

    fn tenant_of(&self, pod: &Pod) -> Option<Tenant> {
        let (_, allowance) = record::read::<Record>(pod, SESSION)?.tenant?;
        Some(Tenant::resume(self.settings.storage.as_ref()?, allowance))
    }

    fn is_over(&self, pod: &Pod) -> bool {
        // The last use may be later than its record by this much.
        let lag = self.use_interval() + 2 * SWEEP_INTERVAL;
        match (record::read(pod, USED), record::read::<Record>(pod, SESSION)) {
            _ if has_ended(pod) => true,
            (Some(used), _) => age(used) > self.settings.idle_timeout + lag,
            (None, record) => record.is_some_and(|it| age(it.created) > MAX_START),
        }
    }

    /// The cache may be behind, so this looks again.
    async fn end(&self, seen: &Pod, is_full: bool) {
        let end = async {
            match ask_cluster(self.api.get_opt(&seen.name_any())).await? {
                Some(pod) if pod.uid() == seen.uid() && (is_full || self.is_over(&pod)) => {
                    Ok(self.attach(&pod)?.kill().await?)
                }
                _ => Result::<()>::Ok(()),
            }
        };
        if let Err(error) = end.await {
            (self.template.say)(&format!("cannot remove {}: {error}", seen.name_any()));
        }
    }
}

fn age(time: Timestamp) -> Duration {
    Timestamp::now().duration_since(time).try_into().unwrap_or_default()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
