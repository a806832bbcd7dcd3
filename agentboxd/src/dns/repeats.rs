//! The replies of the present second, for a program that looks a name up for each of its connections.
//!
//! Rules and grants count time in whole seconds. So until the second or the firewall changes, judging
//! the same query again would give the same reply and write nothing.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use agentbox_policies::Moment;

use crate::{host::name_service::ResolvConf, policy::CnameChain};

const MAX_REPLIES: usize = 16;
/// A message begins with its id, which is all that differs in a repeat.
const ID_BYTES: usize = 2;

/// All that a reply depends on, besides its query and the upstream's response.
#[derive(Clone)]
pub struct Conditions {
    pub second: Moment,
    /// See [`crate::sandbox::Firewall::revision`].
    pub revision: u64,
    pub resolv_conf: Arc<ResolvConf>,
}

impl PartialEq for Conditions {
    fn eq(&self, other: &Self) -> bool {
        (self.second, self.revision) == (other.second, other.revision)
            && Arc::ptr_eq(&self.resolv_conf, &other.resolv_conf)
    }
}

pub struct Repeat {
    pub query: Box<[u8]>,
    pub reply: Box<[u8]>,
    /// Those of the lookup's start, so that a change while it was under way makes it stale.
    pub conditions: Conditions,
    /// When the TTLs in the reply are next due to go down.
    pub until: Instant,
    /// By which the name was allowed.
    pub chains: Vec<CnameChain>,
}

impl Repeat {
    pub fn reply_to(&self, query: &[u8]) -> Vec<u8> {
        [&query[..ID_BYTES], &self.reply[ID_BYTES..]].concat()
    }
}

/// Newest first.
#[derive(Default)]
pub struct Repeats(VecDeque<Repeat>);

impl Repeats {
    pub fn add(&mut self, repeat: Repeat) {
        let is_other = |it: &Repeat| it.query[ID_BYTES..] != repeat.query[ID_BYTES..];
        self.0.retain(|it| it.conditions == repeat.conditions && is_other(it));
        self.0.truncate(MAX_REPLIES - 1);
        self.0.push_front(repeat);
    }

    pub fn find(&self, query: &[u8], conditions: impl FnOnce() -> Conditions) -> Option<&Repeat> {
        let rest = query.get(ID_BYTES..)?;
        let same = self.0.iter().find(|it| it.query[ID_BYTES..] == *rest)?;
        (Instant::now() < same.until && same.conditions == conditions()).then_some(same)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_reply_is_repeated_under_the_new_id_only_while_nothing_has_changed() {
        let then = Conditions { second: Moment(7), revision: 1, resolv_conf: Arc::default() };
        let keeping = |life| {
            let (query, reply) = ((*b"01query").into(), (*b"01reply").into());
            let (conditions, until) = (then.clone(), Instant::now() + life);
            let mut repeats = Repeats::default();
            repeats.add(Repeat { query, reply, conditions, until, chains: Vec::new() });
            repeats
        };
        let ask = |repeats: &Repeats, query: &[u8], now: &Conditions| {
            repeats.find(query, || now.clone()).map(|it| it.reply_to(query))
        };
        let repeats = keeping(Duration::from_secs(3600));
        assert_eq!(ask(&repeats, b"02query", &then), Some(b"02reply".into()));
        for other in [&b"01other"[..], b"0", b""] {
            assert_eq!(ask(&repeats, other, &then), None);
        }
        for now in [
            Conditions { second: Moment(8), ..then.clone() },
            Conditions { revision: 2, ..then.clone() },
            Conditions { resolv_conf: Arc::default(), ..then.clone() },
        ] {
            assert_eq!(ask(&repeats, b"02query", &now), None);
        }
        assert_eq!(ask(&keeping(Duration::ZERO), b"02query", &then), None);
    }
}
