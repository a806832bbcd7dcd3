//! What only a pod can be asked for.

use std::{collections::BTreeMap, fmt, path::PathBuf, time::Duration};

use kube::Client;

/// The settings of a pod. Its root is read-only, and it has no privileges and no token for the cluster.
#[derive(Clone)]
pub struct Pod {
    /// The pod is made in its default namespace.
    pub client: Client,
    /// The node pulls it, unless it has it.
    pub image: String,
    /// The pod's labels.
    pub labels: BTreeMap<String, String>,
    /// Keys that start with `agentbox.` and have no slash are refused.
    pub annotations: BTreeMap<String, String>,
    /// Its files that last.
    pub volumes: Vec<Volume>,
    /// Pods with the same account run as the same user, and on one node share their limit of processes.
    /// Without one, it has a user of its own.
    pub account: Option<String>,
    /// After this its node ends it, even if no one is attached.
    pub lifetime: Duration,
}

/// A folder of a PersistentVolumeClaim, which the pod can write to.
#[derive(Clone, Debug)]
pub struct Volume {
    /// The name of the claim.
    pub claim: String,
    /// Relative to the top of the volume. The pod sees nothing above it.
    pub folder: PathBuf,
    /// An absolute path inside.
    pub target: PathBuf,
}

impl Pod {
    /// A pod of this image that lasts a day at most.
    pub fn new(client: Client, image: impl Into<String>) -> Self {
        let (labels, annotations, volumes, account) = Default::default();
        let lifetime = Duration::from_secs(24 * 3600);
        Self { client, image: image.into(), labels, annotations, volumes, account, lifetime }
    }
}

impl fmt::Debug for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pod").field("image", &self.image).finish_non_exhaustive()
    }
}
