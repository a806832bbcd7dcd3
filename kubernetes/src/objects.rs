//! The two kinds of object that `crds.yaml` defines.

use std::{borrow::Cow, collections::BTreeMap, fmt::Debug, marker::PhantomData};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use kube::{
    Resource,
    core::{ClusterResourceScope, NamespaceResourceScope},
};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::value::RawValue;

/// The name of the RuntimeClass, and of its handler in containerd.
pub const RUNTIME_CLASS: &str = "agentbox";
/// The label of the nodes that can run the class.
pub const READY_LABEL: &str = "agentbox.org/ready";
/// The name of the one [`SandboxCeiling`].
pub const CEILING_NAME: &str = "cluster";
/// The type of the condition that says whether an object's present `spec` is valid.
pub const ACCEPTED: &str = "Accepted";

/// The rules of the pods, in its namespace, whose annotation names it.
pub type SandboxPolicy = Object<Policy>;
/// The most that any pod's policy can allow.
pub type SandboxCeiling = Object<Ceiling>;

/// What differs between the two.
pub trait Kind: Clone + Debug + Send + Sync + 'static {
    /// Its `kind`.
    const NAME: &str;
    /// Its name in URLs.
    const PLURAL: &str;
    /// Whether it is a ceiling, which has only enforced rules.
    const IS_CEILING: bool;
    /// Whether it has a namespace.
    type Scope;
}

/// See [`SandboxPolicy`].
#[derive(Clone, Debug)]
pub enum Policy {}

impl Kind for Policy {
    const NAME: &str = "SandboxPolicy";
    const PLURAL: &str = "sandboxpolicies";
    const IS_CEILING: bool = false;
    type Scope = NamespaceResourceScope;
}

/// See [`SandboxCeiling`].
#[derive(Clone, Debug)]
pub enum Ceiling {}

impl Kind for Ceiling {
    const NAME: &str = "SandboxCeiling";
    const PLURAL: &str = "sandboxceilings";
    const IS_CEILING: bool = true;
    type Scope = ClusterResourceScope;
}

/// An object of either kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", bound = "")]
pub struct Object<K> {
    api_version: String,
    kind: String,
    /// Its name, labels and owners.
    #[serde(deserialize_with = "without_managed_fields")]
    pub metadata: ObjectMeta,
    /// What its author asks for.
    pub spec: Spec,
    /// What the controller made of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    #[serde(skip)]
    marker: PhantomData<K>,
}

/// A client can store times and nesting there that do not parse, which would fail every list.
fn without_managed_fields<'a, D: Deserializer<'a>>(source: D) -> Result<ObjectMeta, D::Error> {
    let mut fields = BTreeMap::<String, Box<RawValue>>::deserialize(source)?;
    fields.remove("managedFields");
    serde_json::to_string(&fields)
        .and_then(|it| serde_json::from_str(&it))
        .map_err(D::Error::custom)
}

/// The rules, as their author wrote them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The `network` of a policy file. It stays text until the policy parser reads it, so that one
    /// team's malformed object cannot fail the list that holds every team's.
    pub network: Box<RawValue>,
    /// See [`agentbox_policies::PublicAccess`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public: Option<Public>,
}

/// Access to the public internet, as opposed to the cluster and the networks round it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Public {
    /// Allows every public name and address too.
    pub everything: bool,
    /// Those of the allow rules that are to open no private address.
    pub only: Vec<String>,
}

/// What the controller writes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The one of type [`ACCEPTED`].
    pub conditions: Vec<Condition>,
    /// What is in force while `spec` is not valid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Accepted>,
}

/// The last valid `spec`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accepted {
    /// The object's generation at the time.
    pub generation: i64,
    /// Its content.
    pub spec: Spec,
}

impl<K: Kind> Object<K> {
    /// An object that is yet to be created.
    pub fn new(metadata: ObjectMeta, spec: Spec) -> Self {
        let (api_version, kind) = (Self::api_version(&()).into(), K::NAME.into());
        Self { api_version, kind, metadata, spec, status: None, marker: PhantomData }
    }

    /// What a pod's [`REVISION_FILE`](agentbox_api::pod::REVISION_FILE) holds while the present
    /// `spec` is in force.
    pub fn revision(&self) -> String {
        self.revision_at(self.metadata.generation.unwrap_or_default())
    }

    /// The same for an earlier generation.
    pub fn revision_at(&self, generation: i64) -> String {
        format!("{}/{generation}", self.metadata.uid.as_deref().unwrap_or_default())
    }
}

impl<K: Kind> Resource for Object<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind((): &()) -> Cow<'_, str> {
        K::NAME.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "agentbox.org".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1alpha1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
