//! Kubernetes pods. A pod is one sandbox, and its policy is an object of the cluster.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use agentbox_policies::{Network, Rule};
use serde::{Deserialize, Serialize};
use zbus::Type;

use crate::paths::CLUSTER_DIR;

/// In [`SANDBOX_DIR`](crate::paths::SANDBOX_DIR): the [`PodPolicy::revision`] that is in force.
pub const REVISION_FILE: &str = "revision";

/// A pod, as the API server knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Type)]
pub struct Pod {
    /// Its namespace, which is also its policy's.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID, which is part of its cgroup's name.
    pub uid: String,
}

/// A denial, for a pod's events.
#[derive(Clone, Debug, Serialize, Deserialize, Type)]
pub struct PodDenial {
    /// Whose it is.
    pub pod: Pod,
    /// Whether it was a connection to the pod.
    pub is_inbound: bool,
    /// One line of printable text.
    pub message: String,
}

/// A node's copy of a SandboxPolicy. The default stands for none, and allows nothing.
///
/// The file has the revision on its first line, so that a change is cheap to notice, and then JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodPolicy {
    /// The object's UID and generation, with a slash between them.
    #[serde(skip)]
    pub revision: String,
    /// The rules, with presets expanded.
    pub network: Network,
    /// Whether all public names and addresses are allowed too.
    pub everything_public: bool,
    /// The rules that open no private address.
    pub only_public: Vec<Rule>,
}

impl PodPolicy {
    /// Where the copy is. `None` if no object can have these names.
    pub fn path(namespace: &str, name: &str) -> Option<PathBuf> {
        let is_name = |text: &str| {
            text.len() <= 253
                && text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
        };
        (is_name(namespace) && is_name(name))
            .then(|| Path::new(CLUSTER_DIR).join(namespace).join(name))
    }

    /// The content of its file.
    pub fn to_text(&self) -> serde_json::Result<String> {
        Ok(format!("{}\n{}", self.revision, serde_json::to_string(self)?))
    }

    /// Reads a file.
    pub fn read(path: &Path) -> io::Result<Self> {
        let text = fs::read_to_string(path)?;
        let (revision, rest) = text.split_once('\n').unwrap_or_default();
        Ok(Self { revision: revision.into(), ..serde_json::from_str(rest)? })
    }

    /// Reads a file's revision alone. It is empty if there is no such file.
    pub fn read_revision(path: &Path) -> io::Result<String> {
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            file => BufReader::new(file?).lines().next().unwrap_or(Ok(String::new())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotation_cannot_lead_out_of_its_namespace() {
        assert!(PodPolicy::path("a", "web.v2").unwrap().ends_with("a/web.v2"));
        for name in ["", "..", "../b/open", "b/open", "/etc/passwd", ".new"] {
            assert_eq!(PodPolicy::path("a", name), None, "{name}");
        }
    }

    #[test]
    fn a_file_reads_as_it_was_written() {
        let text = "network: {allow: [{host: a.example, methods: [GET]}], inbound: [80]}";
        let network = Network::from_yaml(text, "test").unwrap();
        let policy = PodPolicy { revision: "uid/3".into(), network, ..PodPolicy::default() };
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("web");
        assert_eq!(PodPolicy::read_revision(&path).unwrap(), "");
        fs::write(&path, policy.to_text().unwrap()).unwrap();
        assert_eq!(PodPolicy::read_revision(&path).unwrap(), "uid/3");
        assert_eq!(PodPolicy::read(&path).unwrap(), policy);
    }
}
