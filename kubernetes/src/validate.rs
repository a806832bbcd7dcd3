//! What an object's rules come to. The controller and every node judge alike.

use agentbox_api::pod::PodPolicy;
use agentbox_policies::{Mode, Moment, Network, Presets, Rule, Rules, Target};

use crate::objects::{Kind, Object, Spec};

/// The object holds it three times with `kubectl apply`, and etcd takes 1.5 MiB.
const MAX_BYTES: usize = 256 << 10;

impl<K: Kind> Object<K> {
    /// The present `spec`, or what is wrong with it.
    pub fn validate(&self) -> Result<PodPolicy, String> {
        Ok(PodPolicy { revision: self.revision(), ..parse::<K>(&self.spec)? })
    }

    /// The last `spec` that the controller saw to be valid.
    pub(crate) fn accepted(&self) -> Option<PodPolicy> {
        let accepted = self.status.as_ref()?.accepted.as_ref()?;
        let revision = self.revision_at(accepted.generation);
        Some(PodPolicy { revision, ..parse::<K>(&accepted.spec).ok()? })
    }
}

fn parse<K: Kind>(spec: &Spec) -> Result<PodPolicy, String> {
    let (text, public) = (spec.network.get(), spec.public.clone().unwrap_or_default());
    if text.len() + public.only.iter().map(String::len).sum::<usize>() > MAX_BYTES {
        return Err("the rules take more than 256 KiB: use wildcards or ranges".into());
    }
    // JSON is YAML. A line and column of it would mean nothing to the object's author.
    let network = Network::from_yaml(&format!("network: {text}"), "").map_err(|it| it.message)?;
    let network = network.expand(&Presets::builtin()).map_err(|error| error.to_string())?;
    let rules = Rules::from(network.clone());
    rules.check()?;
    rules.compile(&[]).check_size(Moment(0))?;
    if let Some(rule) = network.allow.iter().find(|rule| *rule.target() == Target::Host) {
        return Err(format!(
            "{rule} would open the node's loopback, which no pod may reach: remove it"
        ));
    }
    if K::IS_CEILING && network.mode != Mode::Enforce {
        return Err("a ceiling is always enforced: remove its mode".into());
    }
    let only_public = public.only.iter().map(|rule| rule.parse::<Rule>());
    Ok(PodPolicy {
        only_public: only_public.collect::<Result<_, _>>().map_err(|it| it.to_string())?,
        everything_public: public.everything,
        network,
        ..PodPolicy::default()
    })
}

#[cfg(test)]
mod tests {
    use kube::core::{ObjectList, WatchEvent};

    use super::*;
    use crate::objects::{SandboxCeiling, SandboxPolicy};

    fn object(network: &str, status: &str) -> String {
        format!(
            r#"{{"apiVersion": "agentbox.org/v1alpha1", "kind": "SandboxPolicy",
                "metadata": {{"uid": "u", "generation": 4, "managedFields": [{{"time": "9999-12-31T23:59:59Z"}}]}},
                "spec": {{"network": {network}}}, "status": {{{status}}}}}"#
        )
    }

    fn policy(network: &str) -> SandboxPolicy {
        serde_json::from_str(&object(network, "")).unwrap()
    }

    #[test]
    fn an_object_has_the_language_of_a_policy_file() {
        let network = r#"{"presets": ["github"], "inbound": [8080, {"port": 1, "from": "10.0.0.0/8"}],
            "allow": [{"host": "a.example", "methods": ["GET"], "paths": ["/a\u0026b/"]}]}"#;
        let valid = policy(network).validate().unwrap();
        assert_eq!((valid.revision.as_str(), valid.network.inbound.len()), ("u/4", 2));
        assert!(valid.network.allow.contains(&"github.com".parse().unwrap()));
    }

    #[test]
    fn the_manuals_objects_are_valid() {
        let blocks = include_str!("../../docs/kubernetes.md").split("```").skip(1).step_by(2);
        let specs =
            Vec::from_iter(blocks.filter_map(|block| Some(block.split_once("\nspec:\n")?.1)));
        assert_eq!(specs.len(), 2);
        for spec in specs {
            Network::from_yaml(spec, "").unwrap().expand(&Presets::builtin()).unwrap();
        }
    }

    #[test]
    fn a_fault_is_named() {
        for (network, cause) in [
            (r#"{"allow": ["exa mple.com"]}"#, "exa mple.com"),
            (r#"{"presets": ["githbu"]}"#, "github"),
            (r#"{"allow": ["host:22"]}"#, "loopback"),
        ] {
            let error = policy(network).validate().unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        let ports = Vec::from_iter((0..17).map(|it| format!("192.0.2.1:{}", 100 + 2 * it)));
        let error = policy(&format!(r#"{{"allow": {ports:?}}}"#)).validate().unwrap_err();
        assert!(error.contains("join some"), "{error}");
        let audit = object(r#"{"mode": "audit"}"#, "");
        assert!(serde_json::from_str::<SandboxPolicy>(&audit).unwrap().validate().is_ok());
        assert!(serde_json::from_str::<SandboxCeiling>(&audit).unwrap().validate().is_err());
    }

    #[test]
    fn a_bad_spec_has_the_accepted_one_behind_it() {
        let status =
            r#""accepted": {"generation": 3, "spec": {"network": {"allow": ["a.example"]}}}"#;
        let bad: SandboxPolicy =
            serde_json::from_str(&object(r#"{"allow": [7]}"#, status)).unwrap();
        assert!(bad.validate().is_err());
        assert_eq!(bad.accepted().unwrap().revision, "u/3");
    }

    #[test]
    fn one_deeply_nested_object_does_not_fail_a_list_or_a_watch() {
        let deep = format!(r#"{{"allow": {}{}}}"#, "[".repeat(5000), "]".repeat(5000));
        let deep = object(&deep, "");
        let list =
            format!(r#"{{"apiVersion": "v", "items": [{deep}], "kind": "k", "metadata": {{}}}}"#);
        let list: ObjectList<SandboxPolicy> = serde_json::from_str(&list).unwrap();
        assert!(list.items[0].validate().is_err());
        let event = format!(r#"{{"type": "ADDED", "object": {deep}}}"#);
        serde_json::from_str::<WatchEvent<SandboxPolicy>>(&event).unwrap();
    }
}
