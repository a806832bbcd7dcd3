//! Rules, indexed by target.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
};

use ipnet::IpNet;

use super::matches::Matches;
use crate::{DomainName, Moment, Rule, Target, address};

/// The DNS root. A wildcard on it matches every name; only code can make one, not a policy file.
const ROOT: &str = ".";

#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    names: HashMap<DomainName, Bucket>,
    wildcards: HashMap<DomainName, Bucket>,
    networks: BTreeMap<IpNet, Bucket>,
    /// The lengths found in `networks`, so that a lookup tries no others.
    prefix_lengths: BTreeSet<u8>,
    host: Bucket,
}

/// The rules that have one target.
#[derive(Clone, Debug, Default)]
struct Bucket {
    allow: Vec<(Rule, Moment)>,
    /// Each with the moment from which it applies.
    deny: Vec<(Rule, Moment)>,
    /// The deny rules for requests, likewise. They close no port.
    deny_requests: Vec<(Rule, Moment)>,
    /// What is inspected whatever allows it.
    inspect: Vec<Rule>,
}

impl Bucket {
    fn hides_wider_rules(&self, now: Moment) -> bool {
        let hides = |rule: &Rule| rule.requests().is_some_and(|filter| filter.only);
        self.allow.iter().any(|(rule, deadline)| now < *deadline && hides(rule))
    }
}

impl Index {
    pub fn new(
        allow: impl IntoIterator<Item = (Rule, Moment)>,
        deny: impl IntoIterator<Item = Rule>,
    ) -> Self {
        let mut index = Self::default();
        for (rule, deadline) in allow {
            index.allow(rule, deadline);
        }
        for rule in deny {
            index.deny_from(rule, Moment(0));
        }
        index
    }

    pub fn deny_from(&mut self, rule: Rule, from: Moment) {
        let bucket = self.bucket(rule.target());
        match rule.requests() {
            Some(_) => bucket.deny_requests.push((rule, from)),
            None => bucket.deny.push((rule, from)),
        }
    }

    pub fn inspect(&mut self, rule: Rule) {
        self.bucket(rule.target()).inspect.push(rule);
    }

    pub fn allow(&mut self, rule: Rule, deadline: Moment) {
        self.bucket(rule.target()).allow.push((rule, deadline));
    }

    pub fn name(&self, name: &DomainName, now: Moment) -> Matches<'_> {
        let wildcards =
            name.ancestry().chain([ROOT]).filter_map(|parent| self.wildcards.get(parent));
        gather(self.names.get(name).into_iter().chain(wildcards), now)
    }

    pub fn has_every_name(&self) -> bool {
        self.wildcards.contains_key(ROOT)
    }

    /// Loopback matches nothing, however wide a range is.
    pub fn address(&self, address: IpAddr, now: Moment) -> Matches<'_> {
        let address = address.to_canonical();
        if address::is_loopback(address) {
            return Matches::default();
        }
        let covering = (self.prefix_lengths.iter().rev())
            .filter_map(|length| self.networks.get(&IpNet::new(address, *length).ok()?.trunc()));
        gather(covering, now)
    }

    pub fn host(&self, now: Moment) -> Matches<'_> {
        gather([&self.host], now)
    }

    /// Each prefix with its own rules alone. A prefix comes before those inside it.
    pub fn prefixes(&self, now: Moment) -> impl Iterator<Item = (IpNet, Matches<'_>)> {
        self.networks.iter().map(move |(network, bucket)| (*network, gather([bucket], now)))
    }

    fn bucket(&mut self, target: &Target) -> &mut Bucket {
        match target {
            Target::Name(name) => self.names.entry(name.clone()).or_default(),
            Target::Wildcard(name) => self.wildcards.entry(name.clone()).or_default(),
            Target::Network(network) => {
                self.prefix_lengths.insert(network.prefix_len());
                self.networks.entry(*network).or_default()
            }
            Target::Host => &mut self.host,
        }
    }
}

fn gather<'a>(buckets: impl IntoIterator<Item = &'a Bucket>, now: Moment) -> Matches<'a> {
    let (mut matches, mut is_hidden) = (Matches::default(), false);
    for bucket in buckets {
        if !is_hidden {
            matches.allow.extend(bucket.allow.iter().filter(|(_, deadline)| now < *deadline));
            is_hidden = bucket.hides_wider_rules(now);
        }
        matches.deny_requests.extend(&bucket.deny_requests);
        matches.inspect.extend(&bucket.inspect);
        for (rule, from) in &bucket.deny {
            if now < *from {
                matches.deny_later.push((rule, *from));
            } else {
                matches.deny.push(rule);
            }
        }
    }
    matches
}
