//! Judging the connections that come in.

use super::Policy;
use crate::{Inbound, Mode, Moment, Rule, Target};

impl Policy {
    /// Judges a caller's address together with the port that it calls. Of `deny`, the rules that
    /// name a whole address count: replies to it could carry anything.
    pub fn for_inbound<'a>(rules: &[Inbound], deny: impl IntoIterator<Item = &'a Rule>) -> Self {
        let allow = rules.iter().flat_map(Inbound::as_rules).map(|rule| (rule, Moment::NEVER));
        let is_whole_address =
            |rule: &&Rule| matches!(rule.target(), Target::Network(_)) && rule.ports().is_none();
        Self::new(allow, deny.into_iter().filter(is_whole_address).cloned(), Mode::Enforce)
    }
}
