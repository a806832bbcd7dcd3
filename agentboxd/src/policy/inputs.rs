//! Everything that a sandbox's grants depend on.

use std::net::IpAddr;

use agentbox_policies::{DomainName, Moment, Policy, Ports, Refusal};

use super::{
    bindings::{BindingTable, CnameChain},
    compiled::CompiledPolicy,
};
use crate::host::{addresses::HostAddresses, name_service::Hosts};

pub struct Inputs<'a> {
    pub policy: &'a CompiledPolicy,
    pub bindings: &'a BindingTable,
    /// The sandbox's `/etc/hosts`.
    pub hosts: &'a Hosts,
    /// A container's own addresses, which it may use like its loopback.
    pub own_addresses: &'a [IpAddr],
    /// A pod's search domains, by which it may call a Service `web`.
    pub search: &'a [DomainName],
    pub host_addresses: HostAddresses,
    pub now: Moment,
}

impl Inputs<'_> {
    /// The names that lead to an address, with their expiry: first from DNS, then from `/etc/hosts`.
    pub(super) fn names_of(&self, address: IpAddr) -> impl Iterator<Item = (CnameChain, Moment)> {
        let answered = self.bindings.of(address).map(|it| (it.chain.clone(), it.expires));
        let listed = self.hosts.0.get(&address).into_iter().flatten();
        answered.chain(listed.map(|name| (CnameChain::new(name.clone()), Moment::NEVER)))
    }

    /// The ports that `policy` opens on an address that `chain` resolves to.
    pub(super) fn ports_for<'p>(
        &self,
        policy: &'p Policy,
        chain: &CnameChain,
        address: IpAddr,
    ) -> Result<Ports, Refusal<'p>> {
        policy.admit(&chain.names(), address, self.host_addresses.contains(address), self.now)
    }
}
