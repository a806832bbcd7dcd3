//! The broker's calls to the daemon: what is allowed, and logging a refusal.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use agentbox_api::{BrokerRefusal, DaemonProxy, Error, InspectionProxy, RefusedRequest, SandboxId};
use agentbox_policies::{Destination, RequestPolicy};
use anyhow::{Context, Result, bail};
use tokio::{
    net::unix::pipe,
    sync::{Semaphore, oneshot, watch},
    time::{Instant, timeout, timeout_at},
};
use zbus::proxy::CacheProperties;

use crate::{refusal::Forbidden, tasks::Tasks, validity::Validity};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a new connection waits for a daemon that is restarting.
const RESTART_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_VERDICTS: usize = 4096;
/// How many refusals may wait for a daemon. More are only counted.
const MAX_QUEUED_REFUSALS: usize = 256;

/// An upstream, and the address that it resolved to.
type VerdictKey = (Destination, Option<IpAddr>);

pub struct DaemonClient {
    /// The connection is replaced when the daemon restarts.
    daemon: watch::Receiver<DaemonProxy<'static>>,
    sandbox: SandboxId,
    /// One pipe serves all who wait for the next change.
    validity: tokio::sync::Mutex<Option<Validity>>,
    verdicts: Mutex<HashMap<VerdictKey, Option<Forbidden>>>,
    queue_slots: Arc<Semaphore>,
    /// How many refusals were dropped because the queue was full.
    lost: AtomicU32,
    tasks: Tasks,
}

impl DaemonClient {
    pub fn new(
        daemon: watch::Receiver<DaemonProxy<'static>>,
        sandbox: SandboxId,
        tasks: Tasks,
    ) -> Self {
        let queue_slots = Arc::new(Semaphore::new(MAX_QUEUED_REFUSALS));
        Self {
            daemon,
            sandbox,
            validity: Default::default(),
            verdicts: Mutex::default(),
            queue_slots,
            lost: AtomicU32::new(0),
            tasks,
        }
    }

    /// What forbids `upstream`, at `address` if one is given.
    /// While the daemon is down its last verdict is used, just as the kernel keeps its last grants.
    pub async fn check(
        &self,
        upstream: &Destination,
        address: Option<IpAddr>,
    ) -> Result<Option<Forbidden>> {
        let daemon = self.daemon.borrow().clone();
        let (name, at) =
            (upstream.to_string(), address.map(|it| it.to_string()).unwrap_or_default());
        let answer =
            timeout(CALL_TIMEOUT, daemon.may_reach(self.sandbox.as_str(), &name, &at)).await;
        let answer = answer.ok().context("agentboxd, which must approve it, does not answer")?;
        let (mut verdicts, key) = (self.verdicts.lock().unwrap(), (upstream.clone(), address));
        let verdict = match answer {
            Ok(is_allowed) => (!is_allowed).then_some(Forbidden::ByAdministrator),
            Err(Error::Denied(rule)) => Some(Forbidden::ByRule(rule)),
            Err(Error::ZBus(_)) => {
                let last = verdicts.get(&key).cloned();
                return last.context("agentboxd, which must approve it, is not running");
            }
            Err(
                Error::NotPermitted(text)
                | Error::NotFound(text)
                | Error::Invalid(text)
                | Error::Incomplete(text)
                | Error::Failed(text),
            ) => bail!(text),
        };
        if verdicts.len() == MAX_VERDICTS {
            verdicts.clear();
        }
        verdicts.insert(key, verdict.clone());
        Ok(verdict)
    }

    pub fn sandbox(&self) -> &str {
        self.sandbox.as_str()
    }

    pub async fn inspection(&self) -> Result<InspectionProxy<'static>, Error> {
        let daemon = self.daemon.borrow().clone();
        inspection_of(&daemon).await
    }

    /// Changes when the holder has reached a restarted daemon.
    pub fn restarts(&self) -> watch::Receiver<DaemonProxy<'static>> {
        let mut restarts = self.daemon.clone();
        restarts.mark_unchanged();
        restarts
    }

    /// Repeats a call that finds no daemon, for as long as a restart takes.
    pub async fn across_restart<T, F>(&self, call: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (mut restarts, deadline) = (self.restarts(), Instant::now() + RESTART_TIMEOUT);
        loop {
            let outcome = call().await;
            if !matches!(outcome, Err(Error::ZBus(_)))
                || !matches!(timeout_at(deadline, restarts.changed()).await, Ok(Ok(())))
            {
                return outcome;
            }
        }
    }

    /// To be taken before the rules are asked for, so that no change between the two is missed.
    pub async fn validity(&self) -> Result<Validity, Error> {
        let mut known = self.validity.lock().await;
        if let Some(validity) = known.as_ref().filter(|it| it.is_current()) {
            return Ok(validity.clone());
        }
        let pipe = self.inspection().await?.watch_policy(self.sandbox()).await?;
        let pipe = pipe::Receiver::from_owned_fd(pipe.into());
        let pipe = pipe.map_err(|error| Error::Failed(error.to_string()))?;
        Ok(known.insert(Validity::new(pipe)).clone())
    }

    pub async fn request_rules(&self, upstream: &Destination) -> Result<(RequestPolicy, Validity)> {
        let ask = async {
            let (validity, daemon) = (self.validity().await?, self.inspection().await?);
            let rules = daemon.request_rules(self.sandbox(), &upstream.to_string()).await?;
            Result::<_, Error>::Ok((rules, validity))
        };
        let answer = timeout(CALL_TIMEOUT, ask).await;
        let answer = answer.ok().context("agentboxd, which must approve it, does not answer")?;
        let (rules, validity) =
            answer.ok().context("agentboxd, which must approve it, is not running")?;
        Ok((rules.parse()?, validity.for_at_most(rules.milliseconds)))
    }

    /// Logs a refusal at a base URL.
    pub async fn log(self: &Arc<Self>, refusal: BrokerRefusal) {
        self.deliver(move |daemon, sandbox, lost| {
            let refusal = BrokerRefusal { lost, ..refusal.clone() };
            async move { daemon.log_refusal(sandbox.as_str(), &refusal).await }
        })
        .await;
    }

    /// Logs a refusal on an inspected connection. Returns the daemon's explanation, if it gave one.
    pub async fn log_request(self: &Arc<Self>, refusal: RefusedRequest) -> Option<String> {
        let send = move |daemon, sandbox: SandboxId, lost| {
            let refusal = RefusedRequest { lost, ..refusal.clone() };
            async move { inspection_of(&daemon).await?.log_request(sandbox.as_str(), &refusal).await }
        };
        self.deliver(send).await.filter(|line| !line.is_empty())
    }

    /// Returns once the entry is in the log, or is queued until the daemon is back. `send` is given
    /// the number of entries that were lost.
    async fn deliver<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send>(
        self: &Arc<Self>,
        send: impl Fn(DaemonProxy<'static>, SandboxId, u32) -> F + Send + 'static,
    ) -> Option<T> {
        let Ok(slot) = self.queue_slots.clone().try_acquire_owned() else {
            self.lost.fetch_add(1, Ordering::Relaxed);
            return None;
        };
        let (this, (tried, first_try)) = (self.clone(), oneshot::channel());
        self.tasks.spawn(async move {
            let (mut current, mut tried, _slot) = (this.daemon.clone(), Some(tried), slot);
            let mut lost = 0u32;
            loop {
                let daemon = current.borrow_and_update().clone();
                lost = lost.saturating_add(this.lost.swap(0, Ordering::Relaxed));
                let outcome = send(daemon, this.sandbox.clone(), lost).await;
                // A call that timed out is still queued, and is logged when the daemon goes on.
                let is_lost =
                    matches!(&outcome, Err(error @ Error::ZBus(_)) if !error.is_timeout());
                tried.take().map(|tried| tried.send(outcome.ok()));
                if !is_lost || current.changed().await.is_err() {
                    break;
                }
            }
        });
        timeout(CALL_TIMEOUT, first_try).await.ok()?.ok()?
    }
}

async fn inspection_of(daemon: &DaemonProxy<'static>) -> Result<InspectionProxy<'static>, Error> {
    let builder = InspectionProxy::builder(daemon.inner().connection());
    Ok(builder.cache_properties(CacheProperties::No).build().await?)
}
