//! The deny log's wording for a change of policy.

use std::collections::HashSet;

use agentbox_policies::{Network, Rule, TimedChange};

/// How many rules of an edit the log spells out.
const MAX_LISTED_EDITS: usize = 50;

/// An `allow` or a `revoke`, which lasts if `seconds` is 0.
pub fn change(verb: &str, rule: &Rule, seconds: u32) -> String {
    match seconds {
        0 => format!("{verb} {rule}"),
        _ => format!("{verb} {rule} for {:#}", jiff::SignedDuration::from_secs(seconds.into())),
    }
}

/// The end of timed changes.
pub fn expiry(changes: &[TimedChange]) -> String {
    let ends = changes.iter().map(|change| {
        format!("end of {} {}", if change.allows { "allow" } else { "revoke" }, change.rule)
    });
    Vec::from_iter(ends).join(", ")
}

/// The difference between two policies.
pub fn edit(verb: &str, old: &Network, new: &Network) -> String {
    let mut edits = Vec::from_iter((old.mode != new.mode).then(|| format!("mode {}", new.mode)));
    for (label, from, less) in [
        ("+allow", &new.allow, &old.allow),
        ("-deny", &old.deny, &new.deny),
        ("-allow", &old.allow, &new.allow),
        ("+deny", &new.deny, &old.deny),
    ] {
        let less: HashSet<_> = less.iter().collect();
        edits.extend(
            from.iter().filter(|rule| !less.contains(rule)).map(|rule| format!("{label} {rule}")),
        );
    }
    for (label, from, less) in [("+inbound", new, old), ("-inbound", old, new)] {
        let changed = from.inbound.iter().filter(|rule| !less.inbound.contains(rule));
        edits.extend(changed.map(|rule| format!("{label} {rule}")));
    }
    if let Some(more @ 1..) = edits.len().checked_sub(MAX_LISTED_EDITS) {
        edits.truncate(MAX_LISTED_EDITS);
        edits.push(format!("and {more} more"));
    }
    if edits.is_empty() {
        format!("{verb}: no change")
    } else {
        format!("{verb}: {}", edits.join(", "))
    }
}
