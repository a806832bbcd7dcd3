//! The rules of a running sandbox, and what `allow`, `revoke` and `edit` do to them.
//!
//! A timed change lies on top of the lasting rules, and when it ends, what it covered applies
//! again. So a timed allow only suspends an earlier timed revocation of the same rule.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
};

use serde::{Deserialize, Serialize};

use crate::{
    Inbound, MAX_RULES, Mode, Moment, Network, Policy, PublicAccess, Rule, Target,
    http::RequestFilter,
};

/// Kept small, since the kernel's entries for address rules grow with this times the rule count.
const MAX_ADDRESS_PORT_RANGES: usize = 64;
const MAX_INBOUND_RULES: usize = 64;

/// A lasting policy and the timed changes to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// The lasting policy, with its presets expanded.
    pub network: Network,
    /// Oldest first, with at most one allow for each rule.
    #[serde(rename = "temporary")]
    timed: Vec<TimedChange>,
    /// Survives edits, since a policy file cannot express it.
    #[serde(default)]
    pub public: PublicAccess,
    /// The hosts that are inspected whatever allows them. These survive edits too.
    #[serde(default)]
    pub inspect: Vec<Rule>,
}

/// An `allow` or a `revoke` that ends by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimedChange {
    /// False for a revocation.
    pub allows: bool,
    /// What is allowed or revoked.
    pub rule: Rule,
    /// When it ends.
    pub until: Moment,
}

/// Why a change is refused.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ChangeError {
    /// A deny rule takes away all that the allow rule would open.
    #[error(
        "the deny rule {deny} covers {allow}, and deny beats allow: to lift it, use \
         `agentboxctl edit`, or allow {deny} itself without --for"
    )]
    Covered {
        /// The deny rule.
        deny: Rule,
        /// The rule that was to be allowed.
        allow: Rule,
    },
    /// An edit would undo a revocation that was made while it was open.
    #[error(
        "{revoked} was revoked while you were editing, and {added} would open it again: leave that \
         rule out, and add it with `agentboxctl allow` if you mean it"
    )]
    Reopens {
        /// The rule that was revoked.
        revoked: Rule,
        /// The rule that the edit adds.
        added: Rule,
    },
    /// There is nothing to revoke.
    #[error("no rule allows {0}: see `agentboxctl status` for those that there are")]
    NotAllowed(Rule),
}

/// A deny rule, and the time in which it applies.
struct Denial<'a> {
    rule: &'a Rule,
    /// The end of the timed allow that suspends it, if one does.
    from: Option<Moment>,
    until: Moment,
}

impl From<Network> for Rules {
    fn from(network: Network) -> Self {
        Self { network, ..Self::default() }
    }
}

impl Rules {
    /// The error message, if there are too many rules or timed changes.
    pub fn check(&self) -> Result<(), String> {
        let timed = self.timed.iter().map(|change| &change.rule);
        let rules = self.network.allow.iter().chain(&self.network.deny).chain(timed);
        let rules = rules.chain(&self.inspect);
        if rules.clone().count() > MAX_RULES {
            return Err(format!(
                "a policy can have at most {MAX_RULES} rules: use wildcards or ranges"
            ));
        }
        if self.network.inbound.len() > MAX_INBOUND_RULES {
            return Err(format!(
                "a policy can have at most {MAX_INBOUND_RULES} inbound rules: use ranges"
            ));
        }
        let on_addresses = rules.filter(|rule| matches!(rule.target(), Target::Network(_)));
        if on_addresses.map(Rule::ports).collect::<HashSet<_>>().len() > MAX_ADDRESS_PORT_RANGES {
            return Err(format!(
                "address rules can name at most {MAX_ADDRESS_PORT_RANGES} different ports or \
                 ranges: join some, such as :8000-8100"
            ));
        }
        Ok(())
    }

    /// The policy to enforce, with `forbidden` as further deny rules.
    ///
    /// Its grants close on time by themselves. But a timed revocation stays in it until
    /// [`Self::take_due`], so nothing reopens while the daemon is down.
    pub fn compile(&self, forbidden: &[Rule]) -> Policy {
        let allow = self.allowed().map(|(rule, until)| (rule.clone(), until));
        let policy = Policy::new(allow, forbidden.iter().cloned(), self.network.mode);
        self.bind(policy.with(&self.public).inspecting(self.inspect.iter().cloned()))
    }

    /// The hosts and ports that may have to be inspected, as plain rules. `bounds` are the
    /// administrator's allow and deny rules.
    pub fn inspected<'a>(&'a self, bounds: impl Iterator<Item = &'a Rule>) -> Vec<Rule> {
        let allowed = Vec::from_iter(self.allowed().map(|(rule, _)| rule));
        let is_reached = |rule: &&Rule| {
            self.needs_no_rule() || allowed.iter().any(|it| rule.plain().narrows(&it.plain()))
        };
        let for_requests = |rule: &&Rule| rule.requests().is_some();
        let limits = self.denials().map(|it| it.rule).chain(bounds).filter(for_requests);
        let own = allowed.iter().copied().filter(for_requests).chain(&self.inspect);
        let mut hosts = Vec::from_iter(own.chain(limits.filter(is_reached)).map(Rule::plain));
        hosts.sort_by_cached_key(Rule::to_string);
        hosts.dedup();
        hosts
    }

    fn needs_no_rule(&self) -> bool {
        self.network.mode == Mode::Audit || self.public.everything_but.is_some()
    }

    /// Adds the deny rules to another policy.
    pub fn bind(&self, policy: Policy) -> Policy {
        policy.denying(self.denials().map(|it| (it.rule.clone(), it.from.unwrap_or(Moment(0)))))
    }

    /// Allows a rule until `until`, in place of an earlier timed allow of it.
    ///
    /// A lasting allow undoes every revocation of the same spelling. A timed one suspends the
    /// timed revocations.
    pub fn allow(&mut self, rule: &Rule, until: Moment) -> Result<(), ChangeError> {
        let lasts = until == Moment::NEVER;
        let is_lifted = |it: &Denial| it.rule == rule && (lasts || it.until != Moment::NEVER);
        let covers = |it: &Denial| it.from.is_none() && it.rule.cancels(rule) && !is_lifted(it);
        if let Some(denial) = self.denials().find(covers) {
            return Err(ChangeError::Covered { deny: denial.rule.clone(), allow: rule.clone() });
        }
        if lasts {
            self.timed.retain(|change| change.rule != *rule);
            self.network.deny.retain(|denied| denied != rule);
            self.public.only.retain(|restricted| restricted != rule);
            add(&mut self.network.allow, rule);
        } else {
            self.end_timed_allow(rule);
            self.timed.push(TimedChange { allows: true, rule: rule.clone(), until });
        }
        Ok(())
    }

    /// Takes back what a rule allows, until `until`. True if that took a deny rule.
    pub fn revoke(&mut self, rule: &Rule, until: Moment) -> Result<bool, ChangeError> {
        let is_open = |rules: &Self| {
            let mut callers = rules.network.inbound.iter().flat_map(Inbound::as_rules);
            rules.needs_no_rule()
                || rules.allowed().any(|(allowed, _)| rule.narrows(allowed))
                || rule.ports().is_none() && callers.any(|caller| rule.narrows(&caller))
        };
        let was_open = is_open(self);
        // An address may have been opened by a name.
        if !was_open && !matches!(rule.target(), Target::Network(_)) {
            return Err(ChangeError::NotAllowed(rule.clone()));
        }
        if until != Moment::NEVER {
            self.timed.push(TimedChange { allows: false, rule: rule.clone(), until });
            return Ok(true);
        }
        let was_listed = self.allowed().any(|(allowed, _)| allowed == rule);
        self.end_timed_allow(rule);
        self.network.allow.retain(|allowed| allowed != rule);
        let needs_deny =
            (is_open(self) || !was_open) && !(was_listed && self.leaves_only_reads(rule));
        if needs_deny {
            add(&mut self.network.deny, rule);
        }
        Ok(needs_deny)
    }

    /// Whether `revoked` could write, and what is still allowed of it only reads. Then to take it
    /// back is to return to reading.
    fn leaves_only_reads(&self, revoked: &Rule) -> bool {
        let only_reads = |rule: &Rule| rule.requests().map(RequestFilter::only_reads);
        let mut left = self.allowed().filter(|(allowed, _)| revoked.narrows(allowed));
        only_reads(revoked) == Some(false)
            && !self.needs_no_rule()
            && left.all(|(allowed, _)| only_reads(allowed) == Some(true))
    }

    /// Replaces the lasting policy. An allow rule that this removes loses its timed allow too.
    pub fn replace(&mut self, network: Network) {
        let old = std::mem::replace(&mut self.network, network);
        let (old, new) = (set(&old.allow), set(&self.network.allow));
        let is_removed = |rule| old.contains(rule) && !new.contains(rule);
        let kept = self.timed.iter().filter(|it| !(it.allows && is_removed(&it.rule)));
        self.timed = kept.cloned().collect();
    }

    /// Makes the changes that lead from `base` to `edited`, and keeps all others made since `base`.
    pub fn edit(&mut self, base: &Network, edited: &Network) -> Result<(), ChangeError> {
        let current = &self.network;
        let (in_base, in_current) = (set(&base.allow), set(&current.allow));
        let is_new = |rule: &&Rule| !in_base.contains(rule) && !in_current.contains(rule);
        let added = Vec::from_iter(edited.allow.iter().filter(is_new));
        for revoked in base.allow.iter().filter(|rule| !in_current.contains(rule)) {
            if let Some(&added) = added.iter().find(|added| revoked.narrows(added)) {
                return Err(ChangeError::Reopens {
                    revoked: revoked.clone(),
                    added: added.clone(),
                });
            }
        }
        self.replace(Network {
            presets: Vec::new(),
            allow: merge(&base.allow, &edited.allow, &current.allow),
            deny: merge(&base.deny, &edited.deny, &current.deny),
            inbound: merge(&base.inbound, &edited.inbound, &current.inbound),
            mode: if edited.mode == base.mode { current.mode } else { edited.mode },
        });
        Ok(())
    }

    /// The timed changes, oldest first.
    pub fn timed(&self) -> &[TimedChange] {
        &self.timed
    }

    /// Removes the timed changes that have ended.
    pub fn take_due(&mut self, now: Moment) -> Vec<TimedChange> {
        self.timed.extract_if(.., |change| change.until <= now).collect()
    }

    /// The rules in force, as one policy.
    pub fn effective(&self) -> Network {
        let allow = self.allowed().map(|(rule, _)| rule.clone()).collect();
        let deny = self.denied().cloned().collect();
        let (inbound, mode) = (self.network.inbound.clone(), self.network.mode);
        Network { presets: Vec::new(), allow, deny, inbound, mode }
    }

    /// The allow and the deny rules, for people.
    pub fn describe(&self, now: Moment) -> (Vec<String>, Vec<String>) {
        let seconds = |from: Moment, until: Moment| until.0.saturating_sub(from.0);
        let describe = |rule: &Rule, from, until| match (from, until) {
            (_, Moment::NEVER) => rule.to_string(),
            (None, _) => format!("{rule} (for {}s)", seconds(now, until)),
            (Some(from), _) => {
                format!("{rule} (in {}s, for {}s)", seconds(now, from), seconds(from, until))
            }
        };
        (
            self.allowed().map(|(rule, until)| describe(rule, None, until)).collect(),
            self.denials().map(|it| describe(it.rule, it.from, it.until)).collect(),
        )
    }

    fn end_timed_allow(&mut self, rule: &Rule) {
        self.timed.retain(|change| !(change.allows && change.rule == *rule));
    }

    fn allowed(&self) -> impl Iterator<Item = (&Rule, Moment)> {
        let lasting = self.network.allow.iter().map(|rule| (rule, Moment::NEVER));
        let timed = self.timed.iter().filter(|change| change.allows);
        lasting.chain(timed.map(|change| (&change.rule, change.until)))
    }

    /// The deny rules that are not suspended.
    fn denied(&self) -> impl Iterator<Item = &Rule> {
        self.denials().filter(|denial| denial.from.is_none()).map(|denial| denial.rule)
    }

    fn denials(&self) -> impl Iterator<Item = Denial<'_>> {
        let (mut later_allows, mut timed) = (HashMap::new(), Vec::new());
        for &TimedChange { allows, ref rule, until } in self.timed.iter().rev() {
            let from = later_allows.get(rule).copied();
            if allows {
                later_allows.insert(rule, until);
            } else if from.is_none_or(|from| from < until) {
                timed.push(Denial { rule, from, until });
            }
        }
        let lasting = |rule| Denial { rule, from: None, until: Moment::NEVER };
        self.network.deny.iter().map(lasting).chain(timed.into_iter().rev())
    }
}

fn add(list: &mut Vec<Rule>, rule: &Rule) {
    if !list.contains(rule) {
        list.push(rule.clone());
    }
}

fn set<T: Eq + Hash>(rules: &[T]) -> HashSet<&T> {
    rules.iter().collect()
}

/// A three-way merge: a rule that either side added is in, and one that either removed is out.
fn merge<T: Clone + Eq + Hash>(base: &[T], edited: &[T], current: &[T]) -> Vec<T> {
    let (in_base, in_edited, in_current) = (set(base), set(edited), set(current));
    let kept = edited.iter().filter(|rule| in_current.contains(rule) || !in_base.contains(rule));
    let added = current.iter().filter(|rule| !in_base.contains(rule) && !in_edited.contains(rule));
    kept.chain(added).cloned().collect()
}
