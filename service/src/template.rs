//! What all of the service's sandboxes have in common.

use std::path::PathBuf;

use agentbox_policies::Rule;
use agentbox_sandbox::{Confinement, Credentials, GitOptions, Pod, Scratch, Spec};

use crate::hosts::{Access, Hosts};

pub const WORKSPACE: &str = "/workspace";
/// The label of all the service's pods.
pub const MANAGED: (&str, &str) = ("app.kubernetes.io/managed-by", "agentbox-serve");

/// The operator's choices, other than the [`Settings`](crate::Settings).
#[derive(Clone)]
pub struct Template {
    /// Its workspace is an empty folder, its mounts have been checked, and its policy is what a
    /// session gets by default. Resources that it leaves out come from the settings.
    pub spec: Spec,
    /// Whether a caller may ask for public names outside that policy.
    pub allows_public: bool,
    /// What pip needs; empty if that is not known.
    pub pip_hosts: Vec<Rule>,
    /// The keys of an execution that is an agent.
    pub agent_credentials: Option<Credentials>,
    /// The service's own folder, which no sandbox sees.
    pub folder: PathBuf,
    /// Its files elsewhere, which no sandbox may get.
    pub private: Vec<PathBuf>,
    /// Tells the operator something.
    pub say: fn(&str),
}

impl Template {
    /// If its sandboxes are pods, the service is one of several replicas.
    pub(crate) fn pod(&self) -> Option<&Pod> {
        if let Confinement::Pod(pod) = &self.spec.confinement { Some(pod) } else { None }
    }

    pub(crate) fn hosts(&self) -> Hosts<'_> {
        Hosts { own: &self.spec.network, allows_public: self.allows_public }
    }

    /// A sandbox that keeps nothing, and can write only to the `scratch` folders, of `bytes` each.
    pub(crate) fn spec(&self, access: &Access, home: &str, scratch: &[&str], bytes: u64) -> Spec {
        let mut spec = self.spec.clone();
        (spec.network, spec.public_only) = (access.network.clone(), access.public_only.clone());
        spec.git = GitOptions { protect: false, settings: false, ..GitOptions::default() };
        // What is mounted from now on lies in the service's own folder.
        spec.force = true;
        let workload = &mut spec.workload;
        (workload.command, workload.home, workload.workspace_writable) = (Vec::new(), None, false);
        workload.scratch = scratch.iter().map(|it| Scratch { target: it.into(), bytes }).collect();
        workload.environment.insert("HOME".into(), home.into());
        workload.environment.entry("LANG".into()).or_insert("C.UTF-8".into());
        spec.confinement = sealed(spec.confinement);
        match &mut spec.confinement {
            Confinement::Native(native) => native.hide.extend(self.private.iter().cloned()),
            Confinement::Container(_) => {}
            Confinement::Pod(_) => {
                (workload.workspace, workload.workspace_writable) = (WORKSPACE.into(), true)
            }
        }
        spec
    }
}

/// With a read-only root, and the workspace where callers expect it.
pub fn sealed(mut confinement: Confinement) -> Confinement {
    match &mut confinement {
        Confinement::Native(it) => {
            (it.mount_point, it.readonly_root, it.caches) = (Some(WORKSPACE.into()), true, None)
        }
        Confinement::Container(it) => {
            (it.mount_point, it.readonly_root, it.keep) = (WORKSPACE.into(), true, false)
        }
        Confinement::Pod(it) => drop(it.labels.insert(MANAGED.0.into(), MANAGED.1.into())),
    }
    confinement
}
