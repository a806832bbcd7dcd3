//! An execution's way from its request to its record: screened, admitted, stored, run and stored again.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use agentbox_sandbox::{ask_cluster, daemon};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    task::spawn_blocking,
    time::{Instant, sleep},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use uuid::Uuid;

use super::{
    job::{Job, Request},
    metrics::Metrics,
    run::{Runner, Sink},
    screen,
    work_dir::WorkDirs,
};
use crate::{
    error::{Error, Result},
    history::{History, NewRecord, Outcome, SecurityEvent, Status},
    owner::Owner,
    settings::ExecutionSettings,
    template::Template,
};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A replica that has not reported for this long is taken to be dead.
const MAX_SILENCE: Duration = Duration::from_secs(30);
const GONE: Error = Error::Sandbox(agentbox_sandbox::Error::Ended);

pub struct Executions {
    pub history: History,
    pub metrics: Metrics,
    settings: ExecutionSettings,
    runner: Runner,
    work_dirs: WorkDirs,
    running: Semaphore,
    /// For those that run or wait.
    admitted: Arc<Semaphore>,
    agents: Arc<Semaphore>,
    kills: Mutex<HashMap<(Owner, Uuid), CancellationToken>>,
    closing: CancellationToken,
    tasks: TaskTracker,
    say: fn(&str),
}

/// One that has its record. Dropping this kills it.
pub struct Execution {
    pub id: Uuid,
    outcome: oneshot::Receiver<Result<Outcome>>,
    _kill: DropGuard,
}

impl Execution {
    pub async fn outcome(self) -> Result<Outcome> {
        let Self { outcome, _kill, .. } = self;
        outcome.await.unwrap_or(Err(GONE))
    }
}

/// All that an execution's task has.
struct Admitted {
    job: Job,
    record: NewRecord,
    found_in_code: Vec<SecurityEvent>,
    sink: Option<Sink>,
    kill: CancellationToken,
    _room: [Option<OwnedSemaphorePermit>; 2],
}

impl Executions {
    pub async fn new(
        template: Template,
        settings: ExecutionSettings,
        history: History,
    ) -> anyhow::Result<Arc<Self>> {
        let (caller, say) = (&template.spec.caller, template.say);
        let own =
            [&[caller.config_folder()?, caller.state_folder()?], &template.private[..]].concat();
        Ok(Arc::new(Self {
            history,
            metrics: Metrics::new(),
            work_dirs: WorkDirs::new(settings.work_dir_roots.clone(), own),
            runner: Runner::new(template, &settings).await?,
            running: Semaphore::new(settings.max_running),
            admitted: Semaphore::new(settings.max_running + settings.max_waiting).into(),
            agents: Semaphore::new(settings.max_agents).into(),
            kills: Mutex::default(),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
            settings,
            say,
        }))
    }

    /// The `sink` gets the output as it is written.
    pub async fn submit(
        self: &Arc<Self>,
        owner: Owner,
        caller: SocketAddr,
        request: Request,
        sink: Option<Sink>,
    ) -> Result<Execution> {
        let this = self.clone();
        let (job, found_in_code) = spawn_blocking(move || this.check(request)).await??;
        let agent = job.language.is_agent.then(|| self.agents.clone().try_acquire_owned());
        let agent = agent.transpose().or(Err(Error::TooManyAgents(self.settings.max_agents)))?;
        let full = |_| Error::Busy("too many executions are waiting".into());
        let _room = [agent, Some(self.admitted.clone().try_acquire_owned().map_err(full)?)];

        let (id, kill) = (Uuid::new_v4(), self.closing.child_token());
        let (language, code_hash) = (job.name.clone(), format!("{:x}", Sha256::digest(&job.code)));
        let record = NewRecord { id, owner, language, code_hash, caller };
        let ((stored, is_stored), (done, outcome)) = (oneshot::channel(), oneshot::channel());
        let execution = Execution { id, outcome, _kill: kill.clone().drop_guard() };
        // In a task, so that the record is completed even if the caller hangs up.
        let (this, admitted) =
            (self.clone(), Admitted { job, record, found_in_code, sink, kill, _room });
        self.tasks.spawn(async move {
            let key = (admitted.record.owner.clone(), id);
            this.kills().insert(key.clone(), admitted.kill.clone());
            let begun = this.history.begin(&admitted.record).await;
            let _ = stored.send(begun.clone());
            match begun {
                Ok(()) => this.carry_out(admitted, done).await,
                Err(_) => this.metrics.error("database"),
            }
            this.kills().remove(&key);
        });
        is_stored.await.unwrap_or(Err(GONE)).map(|()| execution)
    }

    pub async fn kill(&self, owner: Owner, id: Uuid) -> Result<()> {
        let is_here = self.kills().get(&(owner.clone(), id)).inspect(|it| it.cancel()).is_some();
        if is_here || self.runner.template.pod().is_none() {
            return Ok(());
        }
        self.history.ask_to_kill(&owner, id).await
    }

    /// For a replica: kills what others were asked to, and clears up after those that died.
    pub async fn keep_in_step(self: &Arc<Self>) -> Infallible {
        let (mut answers_since, mut last) = (Instant::now(), Instant::now());
        loop {
            sleep(REPORT_INTERVAL).await;
            // Each request that needs the database says that it is down.
            let Ok(unwanted) = self.history.report().await else { continue };
            let is_unwanted = |(key, _): &(&(Owner, Uuid), _)| unwanted.contains(&key.1);
            self.kills().iter().filter(is_unwanted).for_each(|it| it.1.cancel());
            // While the database was away, the others could not report either.
            if std::mem::replace(&mut last, Instant::now()).elapsed() > MAX_SILENCE / 3 {
                answers_since = last;
            }
            if answers_since.elapsed() < MAX_SILENCE {
                continue;
            }
            for id in self.history.end_orphans(MAX_SILENCE).await.unwrap_or_default() {
                let this = self.clone();
                // If this fails, the pod's lifetime ends it.
                tokio::spawn(async move { this.runner.remove_pod(id).await });
            }
        }
    }

    /// Whether the daemon, or the cluster, answers.
    pub async fn can_run(&self) -> bool {
        match self.runner.template.pod() {
            Some(pod) => ask_cluster(pod.client.apiserver_version()).await.is_ok(),
            None => daemon::connect().await.is_ok(),
        }
    }

    /// Kills them all, and waits for their records.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn check(&self, request: Request) -> Result<(Job, Vec<SecurityEvent>)> {
        let code = if self.settings.screen { &*request.code } else { "" };
        let found = screen::find(&self.settings.code_patterns, code, "code");
        if let Some((event, _)) = found.iter().find(|(_, blocks)| *blocks) {
            self.metrics.event(&event.kind);
            return Err(Error::Blocked(event.kind.clone()));
        }
        let known =
            self.settings.languages.get_key_value(&request.language).map(|(name, _)| name.as_str());
        let job = Job::new(request, &self.settings, &self.work_dirs);
        let job =
            job.inspect_err(|_| self.metrics.count(known.unwrap_or("unknown"), "validation"))?;
        Ok((job, found.into_iter().map(|(event, _)| event).collect()))
    }

    async fn carry_out(
        self: &Arc<Self>,
        admitted: Admitted,
        done: oneshot::Sender<Result<Outcome>>,
    ) {
        let Admitted { job, record, found_in_code, sink, kill, _room } = admitted;
        let active = self.metrics.execution(&job.code);
        let turn = kill.run_until_cancelled(self.running.acquire()).await;
        let ran = match turn {
            Some(_) => self.runner.run(record.id, &job, sink, &kill).await,
            None => Ok(Outcome::without_a_run(Status::Killed, String::new())),
        };
        let failure = ran.as_ref().err().cloned().inspect(|_| self.metrics.error("internal"));
        let mut outcome =
            ran.unwrap_or_else(|error| Outcome::without_a_run(Status::Error, error.to_string()));
        outcome
            .events
            .extend(found_in_code.into_iter().chain(self.screen_output(&outcome.stdout).await));
        self.metrics.ended(&job.name, &outcome);
        drop((active, job));

        let ended = Timestamp::now();
        let store = || self.history.complete(record.id, &outcome, ended);
        let stored = store().await;
        // One that is stored makes room before it is answered, for its caller's next.
        let _held = stored.is_err().then_some((turn, _room));
        let _ = done.send(failure.map_or(Ok(outcome.clone()), Err));
        if let Err(error) = stored {
            self.metrics.error("database");
            (self.say)(&format!("the record of {} is not complete yet: {error}", record.id));
            while store().await.is_err() {
                if self.closing.run_until_cancelled(sleep(RETRY_INTERVAL)).await.is_none() {
                    return (self.say)(&format!("the result of {} is lost", record.id));
                }
            }
        }
    }

    async fn screen_output(self: &Arc<Self>, stdout: &str) -> Vec<SecurityEvent> {
        let (this, stdout) =
            (self.clone(), if self.settings.screen { stdout } else { "" }.to_owned());
        let found =
            spawn_blocking(move || screen::find(&this.settings.output_patterns, &stdout, "output"));
        found.await.unwrap_or_default().into_iter().map(|(event, _)| event).collect()
    }

    fn kills(&self) -> MutexGuard<'_, HashMap<(Owner, Uuid), CancellationToken>> {
        self.kills.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
