//! All that is known of a session in a cluster, as its pod's name, labels and annotations.

use agentbox_sandbox::has_ended;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use super::{live::Info, tenant::Allowance};
use crate::{hosts::Access, owner::Owner};

/// A label, which executions' pods lack.
pub const OWNER: &str = "agentbox.org/owner";
// Annotations, each in JSON.
pub const SESSION: &str = "agentbox.org/session";
pub const ACCESS: &str = "agentbox.org/access";
/// It is first written once the policy is in force. Until then the session does not exist.
pub const USED: &str = "agentbox.org/used";

/// What never changes.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub created: Timestamp,
    pub tenant: Option<(String, Allowance)>,
}

/// The cluster then keeps two replicas from making the same session.
pub fn pod_name(owner: &Owner, id: &str) -> String {
    // No key's name has a slash.
    format!("session-{}", digest(&format!("{}/{id}", owner.key().unwrap_or_default())))
}

pub fn owner_label(owner: &Owner) -> String {
    digest(owner.key().unwrap_or_default())
}

/// `None` unless the pod is a session that can be used.
pub fn info(pod: &Pod) -> Option<Info> {
    let Record { id, created, tenant } = read(pod, SESSION).filter(|_| !has_ended(pod))?;
    let (last_used, access): (Timestamp, Access) = (read(pod, USED)?, read(pod, ACCESS)?);
    Some(Info {
        id,
        sandbox: pod.name_any(),
        tenant: tenant.map(|it| it.0),
        created,
        last_used,
        access,
    })
}

pub fn read<T: DeserializeOwned>(pod: &Pod, key: &str) -> Option<T> {
    serde_json::from_str(pod.annotations().get(key)?).ok()
}

pub fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn digest(text: &str) -> String {
    format!("{:.40}", format!("{:x}", Sha256::digest(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_id_leads_to_another_owners_pod() {
        let name = |key, id| pod_name(&Owner::of_key(key).unwrap(), id);
        assert_eq!(name("a", "b"), name("a", "b"));
        assert!(name("a", "bc") != name("ab", "c") && name("a", "b") != name("c", "b"));
        assert_ne!(name("a", "b"), pod_name(&Owner::default(), "a/b"));
    }
}
