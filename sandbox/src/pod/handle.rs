//! A pod and its policy, from their making to their removal.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use agentbox_api::{SandboxId, SandboxName, log::printable};
use agentbox_kubernetes::objects::SandboxPolicy;
use agentbox_policies::{Network, Rule};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio::{
    runtime,
    time::{sleep, timeout},
};

use super::{
    manifest::{POLICY_ANNOTATION, manifest},
    options::Pod,
    status,
};
use crate::{
    control::Control,
    error::{Error, Result, ask_cluster},
    event::{self, Event, Events},
    files::Files,
    process::KILLED,
    tunnel::Tunnels,
    workload::Workload,
};

/// It includes the pull of the image.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLICY_TIMEOUT: Duration = Duration::from_secs(30);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The node writes `UID/GENERATION` of the policy here once it is in force.
const REVISION: &str = "/run/agentbox/revision";

pub struct Handle {
    /// The end of the pod's UID.
    pub id: SandboxId,
    pub name: SandboxName,
    pub control: Arc<Control>,
    objects: Objects,
    /// If so, dropping this removes the pod.
    is_held: AtomicBool,
}

#[derive(Clone)]
struct Objects {
    client: Client,
    pod: String,
    /// A later pod may have the same name.
    uid: String,
    policy: String,
}

impl Handle {
    /// Returns once the pod runs, with this policy in force.
    pub async fn start(
        name: Option<&SandboxName>,
        pod: &Pod,
        workload: &Workload,
        network: &Network,
        public_only: &[Rule],
    ) -> Result<Self> {
        let mut random = [0; 6];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .map_err(std::io::Error::from)?;
        let unique = SandboxId::from(random);
        let name = name.map_or(format!("sandbox-{unique}"), ToString::to_string);
        let manifest =
            manifest(&name, &format!("{name}-{unique}"), pod, workload).map_err(Error::invalid)?;
        let client = pod.client.clone();
        // In a task, so that the pod is removed even if this future is dropped.
        let create = tokio::spawn(async move {
            let pods = Api::default_namespaced(client.clone());
            let made = ask_cluster(pods.create(&PostParams::default(), &manifest)).await?;
            Self::attach(client, &made).inspect(|it| it.is_held.store(true, Relaxed))
        });
        let handle = create.await.map_err(std::io::Error::from)??;
        let policy = handle.objects.write_policy(network, public_only).await?;
        handle.objects.wait_until_running().await?;
        handle.wait_until_in_force(&policy).await?;
        Ok(handle)
    }

    pub fn attach(client: Client, pod: &v1::Pod) -> Result<Self> {
        let (name, uid) = (pod.name_any(), pod.uid().unwrap_or_default());
        let foreign = || Error::Invalid(format!("the pod {name} was not made as a sandbox"));
        // Any other policy may be that of other pods too.
        let is_own = |policy: &&String| {
            let suffix = policy.strip_prefix(&format!("{name}-"));
            suffix.is_some_and(|it| it.parse::<SandboxId>().is_ok())
        };
        let policy = pod.annotations().get(POLICY_ANNOTATION).filter(is_own).ok_or_else(foreign)?;
        let tunnels = Tunnels { pods: Api::default_namespaced(client.clone()), name: name.clone() };
        Ok(Self {
            id: uid.rsplit('-').next().and_then(|it| it.parse().ok()).ok_or_else(foreign)?,
            name: name.parse().map_err(|_| foreign())?,
            control: Control::of_pod(tunnels).into(),
            objects: Objects { client, pod: name.clone(), uid, policy: policy.clone() },
            is_held: false.into(),
        })
    }

    pub fn detach(&self) {
        self.is_held.store(false, Relaxed);
    }

    pub async fn set_policy(&self, network: &Network, public_only: &[Rule]) -> Result<()> {
        self.wait_until_in_force(&self.objects.write_policy(network, public_only).await?).await
    }

    pub async fn policy(&self) -> Result<Network> {
        let policy: SandboxPolicy =
            ask_cluster(self.objects.api().get(&self.objects.policy)).await?;
        serde_json::from_str(policy.spec.network.get()).map_err(|error| {
            Error::Cluster(format!(
                "cannot read the SandboxPolicy {}: {error}",
                self.objects.policy
            ))
        })
    }

    /// The denials that the node has reported as events of the pod, until that ends.
    pub fn events(&self) -> Events {
        let ((sender, events), objects) = (event::channel(), self.objects.clone());
        let fields = format!("involvedObject.uid={},reason=EgressDenied", objects.uid);
        let reports =
            watcher(objects.api::<v1::Event>(), watcher::Config::default().fields(&fields));
        tokio::spawn(async move {
            let forward = reports.default_backoff().applied_objects().for_each(async |report| {
                if let Ok(v1::Event { message: Some(line), .. }) = report {
                    sender.send(Event::Denied(printable(&line).into()));
                }
            });
            tokio::select! {
                () = forward => {}
                () = sender.closed() => {}
                _ = objects.wait_until(status::has_ended) => {}
            }
        });
        events
    }

    /// Its exit status, and whether its lifetime ran out.
    pub async fn wait(&self) -> (u8, bool) {
        let Some(pod) = self.objects.wait_until(status::has_ended).await else {
            return (KILLED, false);
        };
        let reason = pod.status.as_ref().and_then(|it| it.reason.as_deref());
        (status::exit_status(&pod), reason == Some("DeadlineExceeded"))
    }

    pub async fn kill(&self) -> Result<()> {
        self.objects.delete().await.inspect(|()| self.detach())
    }

    /// Returns once its node has confirmed that nothing runs.
    pub async fn remove(&self) -> Result<()> {
        self.kill().await?;
        let gone = timeout(REMOVAL_TIMEOUT, self.objects.wait_until(|_| false)).await;
        gone.map(drop).map_err(|_| {
            Error::Cluster(format!(
                "the pod {} is not gone after {REMOVAL_TIMEOUT:?}; is its node down?",
                self.name
            ))
        })
    }

    async fn wait_until_in_force(&self, policy: &SandboxPolicy) -> Result<()> {
        let (files, name) = (Files::new(self.control.clone()), &self.objects.policy);
        let prefix = format!("{}/", policy.uid().unwrap_or_default());
        let wait = async {
            loop {
                let mut text = Vec::new();
                match files.read(REVISION, &mut text, 256).await {
                    Ok(()) | Err(Error::File { .. }) => {}
                    Err(error) => return Err(error),
                }
                let text = String::from_utf8_lossy(&text);
                let in_force = text.trim().strip_prefix(&prefix).and_then(|it| it.parse().ok());
                if in_force == policy.meta().generation {
                    return Ok(());
                } else if in_force > policy.meta().generation {
                    return Err(Error::Cluster(
                        "another call has replaced the policy since".into(),
                    ));
                }
                self.objects.check_policy().await?;
                sleep(POLL_INTERVAL).await;
            }
        };
        timeout(POLICY_TIMEOUT, wait).await.map_err(|_| {
            Error::Cluster(format!(
                "the SandboxPolicy {name} is not in force after {POLICY_TIMEOUT:?}; see the logs of \
                 agentbox-node and agentbox-controller"
            ))
        })?
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let (true, Ok(runtime)) = (*self.is_held.get_mut(), runtime::Handle::try_current()) {
            let objects = self.objects.clone();
            runtime.spawn(async move { objects.delete().await });
        }
    }
}

impl Objects {
    fn api<K>(&self) -> Api<K>
    where
        K: Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::default_namespaced(self.client.clone())
    }

    /// The pod owns it, so that it is collected however the pod goes.
    async fn write_policy(&self, network: &Network, public_only: &[Rule]) -> Result<SandboxPolicy> {
        let only = Vec::from_iter(public_only.iter().map(Rule::to_string));
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": self.pod, "uid": self.uid});
        let policy = Patch::Apply(json!({
            "apiVersion": SandboxPolicy::api_version(&()),
            "kind": SandboxPolicy::kind(&()),
            "metadata": {"name": self.policy, "ownerReferences": [owner]},
            "spec": {"network": network, "public": {"only": only}},
        }));
        let options = PatchParams::apply("agentbox-sandbox").force();
        ask_cluster(self.api().patch(&self.policy, &options, &policy)).await
    }

    /// Fails if the cluster has refused the policy as it is now.
    async fn check_policy(&self) -> Result<()> {
        let policy: SandboxPolicy = ask_cluster(self.api().get(&self.policy)).await?;
        let mut conditions = policy.status.iter().flat_map(|it| &it.conditions);
        let refusal = conditions
            .find(|it| it.status == "False" && it.observed_generation == policy.meta().generation);
        refusal.map_or(Ok(()), |it| {
            Err(Error::Invalid(format!("the policy is refused: {}", it.message)))
        })
    }

    async fn wait_until_running(&self) -> Result<()> {
        let is_settled = |pod: &v1::Pod| status::is_running(pod) || status::cannot_start(pod);
        let problem = match timeout(START_TIMEOUT, self.wait_until(is_settled)).await {
            Ok(Some(pod)) if status::is_running(&pod) => return Ok(()),
            Ok(Some(pod)) => status::problem(&pod).unwrap_or("it was ended".into()),
            Ok(None) => "it was deleted".into(),
            Err(_) => self.last_event().await.unwrap_or(format!("{START_TIMEOUT:?} have passed")),
        };
        Err(Error::Cluster(format!("the pod {} did not start: {}", self.pod, printable(&problem))))
    }

    async fn last_event(&self) -> Option<String> {
        let own = ListParams::default().fields(&format!("involvedObject.uid={}", self.uid));
        ask_cluster(self.api::<v1::Event>().list(&own)).await.ok()?.items.pop()?.message
    }

    /// `None` if the pod is gone first. This outlasts the API server's absence.
    async fn wait_until(&self, is_done: impl Fn(&v1::Pod) -> bool) -> Option<v1::Pod> {
        let mut states = pin!(watcher::watch_object(self.api(), &self.pod).default_backoff());
        loop {
            let Ok(pod): Result<Option<v1::Pod>, _> = states.next().await? else { continue };
            let pod = pod.filter(|it| it.metadata.uid.as_ref() == Some(&self.uid))?;
            if is_done(&pod) {
                return Some(pod);
            }
        }
    }

    /// Without its policy the pod has no network for its last moments.
    async fn delete(&self) -> Result<()> {
        let this = Preconditions { uid: Some(self.uid.clone()), resource_version: None };
        let (this, any) = (DeleteParams::default().preconditions(this), DeleteParams::default());
        let (pods, policies) = (self.api::<v1::Pod>(), self.api::<SandboxPolicy>());
        ask_cluster(async {
            unless_gone(pods.delete(&self.pod, &this).await)?;
            unless_gone(policies.delete(&self.policy, &any).await)
        })
        .await
    }
}

fn unless_gone<T>(deleted: kube::Result<T>) -> kube::Result<()> {
    match deleted {
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(()),
        other => other.map(drop),
    }
}
