//! OCI integration for containers that Docker or Podman starts by itself. A container with a policy
//! label does not run until the daemon has confined it.

mod docker;
pub mod gvisor;
pub mod hook;
mod pod;
mod podman;
mod runc;
pub mod runtime;
mod seccomp;
mod spec;
mod trust;

use std::{collections::HashMap, fs, path::Path, time::Duration};

use agentbox_api::{Adoption, POLICY_LABEL};
use anyhow::{Context, Result};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::daemon;

/// Long enough for a daemon that systemd starts on demand, on a host that is booting.
const TIMEOUT: Duration = Duration::from_secs(90);

/// A container's state, as an OCI runtime reports it.
#[derive(Deserialize)]
pub struct State {
    id: String,
    status: String,
    #[serde(default)]
    pid: u32,
    bundle: std::path::PathBuf,
    #[serde(default)]
    annotations: HashMap<String, String>,
}

/// A container's name, and the policy that its label names.
struct PolicyLabel {
    name: Option<String>,
    policy: String,
}

impl PolicyLabel {
    fn find(labels: &HashMap<String, String>, name: Option<String>) -> Option<Self> {
        Some(Self { name, policy: labels.get(POLICY_LABEL)?.clone() })
    }

    /// `root` is where the container's process sees its root, until it has changed to it.
    async fn adopt(&self, state: &State, spec: &spec::Spec, root: Option<&Path>) -> Result<()> {
        let adoption = Adoption {
            container: state.id.clone(),
            name: self.name.clone(),
            policy: self.policy.clone(),
            pid: state.pid,
            root: root.map(|root| root.display().to_string()),
            capabilities: spec.capabilities(),
            view: trust::view(spec),
            trusted_files: trust::replaced_files(spec),
            ..Adoption::default()
        };
        self.call_daemon(async {
            daemon::connect().await?.adopt(&adoption).await.map_err(daemon::explain)
        })
        .await
    }

    /// Under systemd a call waits in the socket for as long as the daemon fails to start.
    async fn call_daemon<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = timeout(TIMEOUT, call).await.context("agentboxd did not answer; see its log");
        answer.flatten().with_context(|| self.refusal())
    }

    fn refusal(&self) -> String {
        format!(
            "a container with {POLICY_LABEL}={} cannot run unconfined",
            self.policy.escape_debug()
        )
    }
}

fn label_unknown() -> String {
    format!("cannot tell whether the container has the label {POLICY_LABEL}, so it does not run")
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}
