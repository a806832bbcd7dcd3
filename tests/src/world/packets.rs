//! Counts of the packets that reach the servers, whether or not anything listens for them.
//!
//! The kernel counts, before it routes, so a count is neither late nor short.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::users::ROOT;

const RULES: &str = "
    table inet arrivals {
        set addresses4 { typeof ip daddr; flags dynamic; size 65535; }
        set addresses6 { typeof ip6 daddr; flags dynamic; size 65535; }
        set ports4 { type ipv4_addr . inet_service; flags dynamic; size 65535; }
        set ports6 { type ipv6_addr . inet_service; flags dynamic; size 65535; }
        chain count {
            type filter hook prerouting priority raw;
            add @addresses4 { ip daddr counter }
            add @addresses6 { ip6 daddr counter }
            meta l4proto { tcp, udp } add @ports4 { ip daddr . th dport counter }
            meta l4proto { tcp, udp } add @ports6 { ip6 daddr . th dport counter }
        }
    }";

/// The counters.
pub struct Packets(());

impl Packets {
    pub(crate) fn start() -> Self {
        nft(&format!("'{RULES}'"));
        Self(())
    }

    /// Stops counting for good, so that a benchmark does not pay for it.
    pub fn stop(&self) {
        nft("delete table inet arrivals");
    }

    /// How many packets of any kind have arrived for `address`.
    pub fn to(&self, address: IpAddr) -> u64 {
        count("addresses", |key| *key == json!(address))
    }

    /// How many TCP and UDP packets have arrived for one port of `address`.
    pub fn to_port(&self, address: IpAddr, port: u16) -> u64 {
        count("ports", |key| key["concat"] == json!([address, port]))
    }

    /// How many TCP and UDP packets have arrived for `port`, at any address.
    pub fn to_any(&self, port: u16) -> u64 {
        count("ports", |key| key["concat"][1] == port)
    }
}

fn count(set: &str, wanted: impl Fn(&Value) -> bool) -> u64 {
    let mut total = 0;
    for family in [4, 6] {
        let listing = nft(&format!("--json list set inet arrivals {set}{family}"));
        let listing: Value = serde_json::from_str(&listing).expect("nft prints JSON");
        let elements = listing["nftables"][1]["set"]["elem"].as_array().into_iter().flatten();
        for element in elements.map(|element| &element["elem"]) {
            if wanted(&element["val"]) {
                total += element["counter"]["packets"].as_u64().expect("each has a counter");
            }
        }
    }
    total
}

fn nft(arguments: &str) -> String {
    super::enter(|| ROOT.sh(format!("nft {arguments}")).ok())
}
