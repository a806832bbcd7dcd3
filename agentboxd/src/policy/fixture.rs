//! A sandbox's state without a kernel, for this module's tests.

use std::net::IpAddr;

use agentbox_api::Backend;
use agentbox_policies::{DomainName, Moment, Network};

use super::{
    bindings::{BindingTable, CnameChain, DnsBinding},
    compiled::CompiledPolicy,
    fleet::Fleet,
    inputs::Inputs,
};
use crate::host::{addresses::HostAddresses, name_service::Hosts};

pub const NOW: Moment = Moment(1000);
pub const RETENTION: u32 = 60;
pub const SERVER: IpAddr = ip([198, 51, 100, 1]);
/// An address of the host's own.
pub const HOST: IpAddr = ip([203, 0, 113, 1]);

pub const fn ip([a, b, c, d]: [u8; 4]) -> IpAddr {
    IpAddr::V4(std::net::Ipv4Addr::new(a, b, c, d))
}

pub fn chain(origin: &str) -> CnameChain {
    CnameChain::new(origin.parse().unwrap())
}

/// Compiles the body of a policy file's `network` key.
pub fn compile(network: &str, fleet: &Fleet) -> CompiledPolicy {
    let network = Network::from_yaml(&format!("network: {{{network}}}"), "test").unwrap();
    CompiledPolicy::new(&network.into(), Backend::Native, fleet, NOW).unwrap()
}

pub struct Fixture {
    pub policy: CompiledPolicy,
    pub bindings: BindingTable,
    pub hosts: Hosts,
    pub own_addresses: Vec<IpAddr>,
    pub search: Vec<DomainName>,
}

impl Fixture {
    /// Its table holds four bindings.
    pub fn new(network: &str) -> Self {
        Self {
            policy: compile(network, &Fleet::default()),
            bindings: BindingTable::new(4, RETENTION),
            hosts: Hosts::default(),
            own_addresses: Vec::new(),
            search: Vec::new(),
        }
    }

    pub fn bind(&mut self, name: &str, address: IpAddr, expires: u32) {
        self.bindings.insert(DnsBinding { address, chain: chain(name), expires: Moment(expires) });
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs {
            policy: &self.policy,
            bindings: &self.bindings,
            hosts: &self.hosts,
            own_addresses: &self.own_addresses,
            search: &self.search,
            host_addresses: HostAddresses::Known([HOST].into()),
            now: NOW,
        }
    }
}
