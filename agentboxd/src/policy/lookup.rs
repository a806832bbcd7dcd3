//! The decisions in one DNS lookup: whether the name may be asked for, and what its answer opens.

use std::{net::IpAddr, slice};

use agentbox_policies::{
    Destination, DomainName, Host, Moment, Policy, Protocol, Reason, Refusal, Rule, Target,
};

use super::{
    bindings::{BindingTable, CnameChain, DnsBinding},
    compiled::{CompiledPolicy, Rejection},
    grants::Grants,
    inputs::Inputs,
};

/// How many allowed names are followed to one alias.
const MAX_ORIGINS: usize = 8;

/// The addresses of an answer, each with its TTL, and the ways in which the sandbox came to them.
pub struct Addresses {
    pub chains: Vec<CnameChain>,
    pub addresses: Vec<(IpAddr, u32)>,
}

/// What an answer adds to the sandbox.
#[derive(Default)]
pub struct Admission {
    /// For each address in turn, `None` or why it is denied. The addresses that the sandbox has no
    /// room for are left off the end.
    pub verdicts: Vec<Option<Rejection>>,
    pub grants: Grants,
    pub bindings: Vec<DnsBinding>,
}

/// The ways in which `name` may be looked up: by a rule, or as an alias of an allowed name. `stems`
/// is what is left of it without each of the search domains that it ends in.
pub fn check_name(
    policy: &CompiledPolicy,
    bindings: &BindingTable,
    name: &DomainName,
    stems: &[DomainName],
    now: Moment,
) -> Result<Vec<CnameChain>, Rejection> {
    chains_to(&policy.enforced, bindings, name, searched(policy, name, stems, now), now)
        .map_err(|refusal| policy.reject(Some(name), refusal, true))
}

/// Why the sandbox's own rules deny `name`, whether or not they are enforced.
pub fn audit_name(
    policy: &CompiledPolicy,
    bindings: &BindingTable,
    name: &DomainName,
    stems: &[DomainName],
    now: Moment,
) -> Option<Rejection> {
    let searched = searched(policy, name, stems, now);
    let refusal = chains_to(policy.own(), bindings, name, searched, now).err()?;
    Some(policy.reject(Some(name), refusal, false))
}

/// Fails if a deny rule names one of the chain's targets. They need no allow rule.
pub fn check_aliases(
    policy: &CompiledPolicy,
    chain: &CnameChain,
    now: Moment,
) -> Result<(), Rejection> {
    chain.targets().iter().try_for_each(|name| match decide(&policy.enforced, name, now) {
        Err(refusal) if refusal.reason == Reason::DenyRule => {
            Err(policy.reject(Some(name), refusal, true))
        }
        _ => Ok(()),
    })
}

/// Judges the addresses of an answer, each given with its TTL, that `chains` lead to.
pub fn admit(inputs: &Inputs<'_>, chains: &[CnameChain], answer: &[(IpAddr, u32)]) -> Admission {
    // An answer must not evict its own bindings.
    let chains = &chains[..chains.len().min(inputs.bindings.capacity())];
    let room = inputs.bindings.capacity() / chains.len().max(1);
    let mut admission = Admission::default();
    for &(address, ttl) in answer.iter().take(room) {
        let (address, expires) = (address.to_canonical(), inputs.bindings.expiry(ttl, inputs.now));
        let mut is_admitted = false;
        for chain in chains {
            if let Ok(ports) = inputs.ports_for(&inputs.policy.enforced, chain, address) {
                admission.grants.add(inputs, chain, address, ports, expires);
                admission.bindings.push(DnsBinding { address, chain: chain.clone(), expires });
                is_admitted = true;
            }
        }
        let reject = |policy, enforced| reject_address(inputs, policy, chains, address, enforced);
        admission.verdicts.push(match is_admitted {
            true => inputs.policy.audited.as_ref().and_then(|own| reject(own, false)),
            false => reject(&inputs.policy.enforced, true),
        });
    }
    admission
}

/// If `policy` refuses the address for every chain, its reason for the first.
fn reject_address(
    inputs: &Inputs<'_>,
    policy: &Policy,
    chains: &[CnameChain],
    address: IpAddr,
    enforced: bool,
) -> Option<Rejection> {
    let (first, others) = chains.split_first()?;
    let refusal = inputs.ports_for(policy, first, address).err()?;
    others.iter().all(|chain| inputs.ports_for(policy, chain, address).is_err()).then(|| {
        Rejection {
            address: Some(address),
            ..inputs.policy.reject(Some(first.origin()), refusal, enforced)
        }
    })
}

/// A short name that is listed, such as `db`, has `db.corp.example` as an alias. A complete name
/// has none: it resolves by itself, and whoever owns the search domain must not answer for it.
fn searched(
    policy: &CompiledPolicy,
    name: &DomainName,
    stems: &[DomainName],
    now: Moment,
) -> Vec<CnameChain> {
    let is_listed = |stem: &&DomainName| {
        !stem.looks_complete()
            && decide(policy.own(), stem, now)
                .is_ok_and(|it| matches!(it.target(), Target::Name(_)))
    };
    let chain =
        |stem: &DomainName| CnameChain::new(stem.clone()).followed_by(slice::from_ref(name));
    stems.iter().filter(is_listed).filter_map(chain).collect()
}

fn chains_to<'a>(
    policy: &'a Policy,
    bindings: &BindingTable,
    name: &DomainName,
    searched: Vec<CnameChain>,
    now: Moment,
) -> Result<Vec<CnameChain>, Refusal<'a>> {
    let verdict = decide(policy, name, now);
    let mut chains = Vec::from_iter(verdict.is_ok().then(|| CnameChain::new(name.clone())));
    if !verdict.is_err_and(|refusal| refusal.reason == Reason::DenyRule) {
        let is_allowed = |chain: &&CnameChain| decide(policy, chain.origin(), now).is_ok();
        let aliases = bindings.chains_ending_in(name, now).filter(is_allowed);
        chains.extend(aliases.filter(|it| !searched.contains(it)).take(MAX_ORIGINS).cloned());
        chains.extend(searched);
    }
    match verdict {
        Err(refusal) if chains.is_empty() => Err(refusal),
        _ => Ok(chains),
    }
}

/// The verdict on a name, at any port.
fn decide<'a>(policy: &'a Policy, name: &DomainName, now: Moment) -> Result<&'a Rule, Refusal<'a>> {
    let host = Host::Name(name.clone());
    policy.decide(&Destination { host, port: None, protocol: Protocol::Tcp }, now)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixture::{Fixture, HOST, NOW, RETENTION, SERVER, chain, compile, ip},
        fleet::Fleet,
        grants,
    };

    fn check(fixture: &Fixture, name: &str, now: Moment) -> Result<Vec<CnameChain>, Reason> {
        check_name(&fixture.policy, &fixture.bindings, &name.parse().unwrap(), &[], now)
            .map_err(|rejection| rejection.reason)
    }

    #[test]
    fn an_alias_may_be_looked_up_until_it_expires_or_a_deny_rule_names_it() {
        let mut fixture = Fixture::new("allow: [a.test]");
        let alias = chain("a.test").followed_by(&["cdn.test".parse().unwrap()]).unwrap();
        assert_eq!(check(&fixture, "cdn.test", NOW), Err(Reason::UnlistedName));
        fixture.bindings.add_aliases(&alias, Moment(2000));
        assert_eq!(check(&fixture, "cdn.test", NOW), Ok(vec![alias.clone()]));
        assert_eq!(check(&fixture, "cdn.test", Moment(2000)), Err(Reason::UnlistedName));

        fixture.policy = compile("allow: [a.test], deny: [cdn.test]", &Fleet::default());
        assert_eq!(check(&fixture, "cdn.test", NOW), Err(Reason::DenyRule));
        assert!(check_aliases(&fixture.policy, &alias, NOW).is_err());
    }

    #[test]
    fn an_answer_opens_no_private_address_and_none_of_the_hosts() {
        let fixture = Fixture::new("allow: ['*.example.test']");
        let answer = [(SERVER, 1), (ip([10, 0, 0, 1]), 1), (HOST, 1)];
        let admission = admit(&fixture.inputs(), &[chain("a.example.test")], &answer);
        let denied = admission.verdicts.iter().map(Option::is_some);
        assert_eq!(Vec::from_iter(denied), [false, true, true]);
        assert_eq!(Vec::from_iter(admission.grants.addresses.into_keys()), [SERVER]);
        assert_eq!(admission.bindings[0].expires, Moment(NOW.0 + RETENTION + 1));
    }

    #[test]
    fn an_answer_gives_the_grants_that_its_bindings_give_later() {
        let mut fixture = Fixture::new("allow: [a.test, 'b.test:22', 'b.test:443/unchecked']");
        let answer = Vec::from_iter((1..=9).map(|n| (ip([198, 51, 100, n]), 100 * u32::from(n))));
        let admission = admit(&fixture.inputs(), &[chain("a.test"), chain("b.test")], &answer);
        assert_eq!(admission.verdicts, [None, None]);

        admission.bindings.into_iter().for_each(|binding| fixture.bindings.insert(binding));
        let later = grants::all(&fixture.inputs());
        assert_eq!(admission.grants.addresses, later.addresses);
        assert_eq!(admission.grants.server_names, later.server_names);
    }

    #[test]
    fn audit_mode_enforces_only_the_administrators_rules() {
        let fleet = Fleet::new(Default::default(), vec!["bad.test".parse().unwrap()], None);
        let fixture = Fixture { policy: compile("mode: audit", &fleet), ..Fixture::new("") };
        assert!(check(&fixture, "a.test", NOW).is_ok());
        assert_eq!(check(&fixture, "bad.test", NOW), Err(Reason::Ceiling));
        let noted =
            audit_name(&fixture.policy, &fixture.bindings, &"a.test".parse().unwrap(), &[], NOW);
        assert!(noted.is_some_and(|it| it.reason == Reason::UnlistedName && !it.enforced));
    }
}
