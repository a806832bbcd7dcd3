//! Runs one job in a sandbox of its own.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use agentbox_sandbox::{
    Command, Confinement, Container, Engine, Event, Events, GitOptions, Pod, Session, Spec,
    Streams, Usage, ask_cluster, image,
};
use anyhow::Context;
use kube::Api;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, sync::mpsc};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::job::Job;
use crate::{
    capture::{Capture, Captured, End, MAX_OUTPUT},
    command::{Running, Stream},
    error::{Error, Result},
    history::{Outcome, SecurityEvent, Status},
    settings::ExecutionSettings,
    template::{Template, WORKSPACE, sealed},
};

/// Of stdout and of stderr.
const KEPT_BYTES: [usize; 2] = [1 << 20, 256 << 10];
const HOME: &str = "/tmp";
/// How much longer than its job's timeout a pod may last, since its time counts from before the pull.
const POD_MARGIN: Duration = Duration::from_secs(150);

pub type Sink = mpsc::Sender<(Stream, String)>;

pub struct Runner {
    pub template: Template,
    /// For the languages that have an image of their own.
    containers: HashMap<String, Confinement>,
    /// Has a folder for the code of each running job.
    code: PathBuf,
}

impl Runner {
    /// No other service may have the template's folder.
    pub async fn new(template: Template, settings: &ExecutionSettings) -> anyhow::Result<Self> {
        let code = template.folder.join("code");
        // What a service left that was killed.
        let _ = fs::remove_dir_all(&code);
        fs::create_dir(&code).with_context(|| format!("cannot make {code:?}"))?;
        let mut containers = HashMap::new();
        for (name, image) in
            settings.languages.iter().filter_map(|(name, it)| Some((name, it.image.as_ref()?)))
        {
            if let Some(pod) = template.pod() {
                let pod = Pod { image: image.clone(), ..pod.clone() };
                containers.insert(name.clone(), sealed(Confinement::Pod(pod)));
                continue;
            }
            let engine = Engine::connect(&template.spec.caller).await?;
            let image = image::find(&engine, image, &|_| {})
                .await
                .with_context(|| format!("cannot run {name}"))?;
            containers.insert(
                name.clone(),
                sealed(Confinement::Container(Container::new(engine, image))),
            );
        }
        Ok(Self { template, containers, code })
    }

    pub async fn run(
        &self,
        id: Uuid,
        job: &Job,
        sink: Option<Sink>,
        kill: &CancellationToken,
    ) -> Result<Outcome> {
        let (began, (spec, _code)) = (Instant::now(), self.spec(id, job)?);
        let is_pod = self.template.pod().is_some();
        let session = tokio::select! {
            session = Session::start(spec, Streams::null()) => session?,
            // A pod can wait minutes for a node or its image.
            () = kill.cancelled(), if is_pod => return Ok(Outcome::without_a_run(Status::Killed, String::new())),
        };
        let mut events = session.events();
        let ran = async {
            if is_pod {
                session.write_file(&job.language.file, job.code.as_bytes()).await?;
            }
            let mut command = Command::new(&job.language.command);
            command.environment = job.language.env.clone();
            let (running, mut stdin) = Running::start(&session, command, None).await?;
            let prompt = if job.language.is_agent { job.code.clone() } else { String::new() };
            tokio::spawn(async move { stdin.write_all(prompt.as_bytes()).await });
            let captured = Capture::new(KEPT_BYTES, sink)
                .run_until(running, job.timeout, kill.cancelled())
                .await?;
            let duration = began.elapsed();
            // The result is worth more than its figures.
            let usage = if is_pod { Ok(Usage::default()) } else { session.usage().await };
            let usage = usage.inspect_err(|it| self.warn(it)).unwrap_or_default();
            Ok(Outcome { duration, ..outcome(captured, usage, job) })
        };
        let ran: Result<Outcome> = ran.await;
        // A node takes seconds to say that a pod is gone.
        let removed = if is_pod { session.kill().await } else { session.remove().await };
        let _ = removed.inspect_err(|it| self.warn(it));
        let mut outcome = ran?;
        outcome.events.extend(self.denials(&mut events));
        Ok(outcome)
    }

    /// For an execution of any replica's.
    pub async fn remove_pod(&self, id: Uuid) -> Result<()> {
        let Some(Pod { client, .. }) = self.template.pod() else { return Ok(()) };
        let pod = ask_cluster(Api::default_namespaced(client.clone()).get(&pod_name(id))).await?;
        Ok(Session::attach(client.clone(), &pod)?.kill().await?)
    }

    /// Also returns the folder with the code, which must outlast the sandbox.
    fn spec(&self, id: Uuid, job: &Job) -> Result<(Spec, Option<TempDir>)> {
        let (hosts, is_agent) = (self.template.hosts(), job.language.is_agent);
        let access = if job.has_network { hosts.usual() } else { hosts.grant(&[])? };
        let is_in_memory = self.template.pod().is_some() || is_agent && job.work_dir.is_none();
        let scratch = &[HOME, WORKSPACE][..1 + usize::from(is_in_memory)];
        let mut spec = self.template.spec(&access, HOME, scratch, job.limits.disk_bytes());
        (spec.workload.resources, spec.time_limit, spec.credentials) =
            (job.limits.resources(), None, None);
        let also = if job.has_network {
            ""
        } else {
            ", and set permissions.network.enabled in the request"
        };
        spec.policy_source = Some(format!("the policy of `agentboxctl serve`{also}"));
        spec.workload.environment.insert("SANDBOX".into(), "true".into());
        spec.confinement = self.containers.get(&job.name).cloned().unwrap_or(spec.confinement);
        if let Confinement::Pod(pod) = &mut spec.confinement {
            if is_agent {
                return Err(Error::Invalid(format!(
                    "this service runs pods, which have no broker for the key of {}",
                    job.name
                )));
            }
            (pod.lifetime, spec.name) = (job.timeout + POD_MARGIN, pod_name(id).parse().ok());
            return Ok((spec, None));
        }
        if !is_agent {
            let code = tempfile::tempdir_in(&self.code)?;
            fs::write(code.path().join(&job.language.file), &job.code)?;
            spec.workload.workspace = code.path().into();
            return Ok((spec, Some(code)));
        }
        let missing = || {
            Error::Invalid(format!(
                "the service has no key for {}; start it with ANTHROPIC_API_KEY",
                job.name
            ))
        };
        spec.credentials = Some(self.template.agent_credentials.clone().ok_or_else(missing)?);
        if let Some(folder) = &job.work_dir {
            (spec.workload.workspace, spec.workload.workspace_writable) =
                (folder.to_path_buf(), true);
            (spec.git, spec.force) = (GitOptions { record: true, ..GitOptions::default() }, false);
        }
        Ok((spec, None))
    }

    fn denials(&self, events: &mut Events) -> Vec<SecurityEvent> {
        let denials = std::iter::from_fn(|| events.try_next()).filter_map(|event| match event {
            Event::Denied(line) => Some(SecurityEvent::new("network_denied", line.trim())),
            Event::Warning(warning) => {
                (self.template.say)(&warning);
                None
            }
            _ => None,
        });
        denials.collect()
    }

    fn warn(&self, error: &agentbox_sandbox::Error) {
        (self.template.say)(&error.to_string());
    }
}

fn pod_name(id: Uuid) -> String {
    format!("execution-{id}")
}

fn outcome(Captured { stdout, stderr, end }: Captured, usage: Usage, job: &Job) -> Outcome {
    let event = |kind, detail: String| Some(SecurityEvent::new(kind, detail));
    let (status, exit_code, ended) = match end {
        End::Exited(exit) if usage.oom_kills > 0 && exit.status != 0 => {
            (Status::OutOfMemory, exit.status.into(), None)
        }
        End::Exited(exit) => (Status::Success, exit.status.into(), None),
        End::TimedOut => (
            Status::Timeout,
            -1,
            event("timeout", format!("it ran for more than {:?}", job.timeout)),
        ),
        End::Cancelled => (Status::Killed, -1, event("killed", "it was ended on request".into())),
        End::TooMuchOutput => (
            Status::Killed,
            -1,
            event("output_limit", format!("it wrote {} MiB", MAX_OUTPUT >> 20)),
        ),
    };
    let (memory, pids) = (job.limits.memory_mb, job.limits.pids_limit);
    let killed = event("oom_kill", format!("a process was killed at {memory} MB"))
        .filter(|_| usage.oom_kills > 0);
    let refused = event("pids_limit", format!("a process was refused at {pids}"))
        .filter(|_| usage.refused_forks > 0);
    let events = [ended, killed, refused].into_iter().flatten().collect();
    Outcome { status, exit_code, stdout, stderr, duration: Default::default(), usage, events }
}
