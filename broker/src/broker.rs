//! The set of services that one sandbox may use.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    sync::Arc,
};

use agentbox_policies::{Network, Rule};

use crate::{environment, host_key::HostKey, service::Service};

/// One sandbox's credentials and keys. It is immutable, and its `Debug` output shows no key.
///
/// Clones share their stand-ins, so make a new broker for each sandbox.
#[derive(Clone, Debug)]
pub struct Broker {
    pub(crate) services: Arc<[Arc<Service>]>,
    pub(crate) host_keys: Arc<[HostKey]>,
}

impl Broker {
    /// A request is routed by its credential's name, so the names must differ.
    pub fn new(services: impl IntoIterator<Item = Service>) -> Self {
        Self { services: services.into_iter().map(Arc::new).collect(), host_keys: Arc::default() }
    }

    /// Sets the keys that are added on inspected connections.
    #[must_use]
    pub fn with_host_keys(self, keys: impl IntoIterator<Item = HostKey>) -> Self {
        Self { host_keys: keys.into_iter().collect(), ..self }
    }

    /// Whether the sandbox needs a [`Server`](crate::Server) on its loopback.
    pub fn has_services(&self) -> bool {
        !self.services.is_empty()
    }

    /// The hosts that must be inspected for its keys, as plain rules.
    pub fn inspected_hosts(&self) -> Vec<Rule> {
        let rules = self.host_keys.iter().flat_map(|key| &key.credential.hosts);
        Vec::from_iter(rules.map(Rule::plain).collect::<HashSet<_>>())
    }

    /// Adds base URLs, stand-ins, git settings and `no_proxy` to the workload's `variables`, for a
    /// server on `port` of the sandbox's loopback, if there is one. Returns the extra arguments for its command.
    ///
    /// `network` is the sandbox's policy, with its presets expanded.
    pub fn configure(
        &self,
        port: Option<u16>,
        network: &Network,
        variables: &mut BTreeMap<String, String>,
    ) -> Vec<OsString> {
        variables.extend(self.host_keys.iter().flat_map(HostKey::variables));
        let Some(port) = port else { return Vec::new() };
        let mut args = Vec::new();
        for service in self.services.iter() {
            args.extend(environment::add_service(service, port, network, variables));
        }
        if environment::PROXY_VARIABLES.iter().any(|name| variables.contains_key(*name)) {
            environment::bypass_proxy(variables);
        }
        args
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Server;

    #[test]
    fn a_broker_and_its_server_can_move_between_threads() {
        fn is_shareable<T: Send + Sync + 'static>() {}
        is_shareable::<Broker>();
        is_shareable::<Server>();
    }
}
