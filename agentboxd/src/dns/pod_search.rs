//! Which of a pod's tries of one name gets the line.
//!
//! A pod's resolver tries `web` as `web.shop.svc.cluster.local`, `web.svc.cluster.local`,
//! `web.cluster.local` and `web`. Only the first is a name that a rule should list.

use agentbox_policies::DomainName;

/// Whether the denial of `name` is worth a line. `None` leaves it to the rules for any sandbox.
/// `was_denied` says whether a name was denied a moment ago.
pub fn deserves_line(
    name: &DomainName,
    search: &[DomainName],
    is_allowed: impl Fn(&DomainName) -> bool,
    was_denied: impl Fn(&DomainName) -> bool,
) -> Option<bool> {
    let first = search.first()?;
    let is_one_label = |name: &DomainName| !name.as_str().contains('.');
    let other_try = |stem: &DomainName, domain: &DomainName| {
        format!("{stem}.{domain}").parse::<DomainName>().ok().filter(|other| other != name)
    };
    let stems = search.iter().filter_map(|domain| name.strip_suffix(domain));
    let stems = Vec::from_iter(stems.chain(Some(name.clone()).filter(is_one_label)));
    let mut others = stems.iter().flat_map(|it| search.iter().filter_map(|to| other_try(it, to)));
    let follows_first_try = |stem| other_try(stem, first).is_some_and(|it| was_denied(&it));

    if others.any(|other| is_allowed(&other)) {
        Some(false)
    } else if name.strip_suffix(first).as_ref().is_some_and(is_one_label)
        || name.looks_complete() && follows_first_try(name)
    {
        Some(true)
    } else {
        stems.iter().any(follows_first_try).then_some(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdicts on the tries of `asked`, in a namespace whose name is a top-level domain too.
    fn tries(asked: &str, allowed: &str) -> Vec<Option<bool>> {
        let search = ["shop.svc.cluster.local", "svc.cluster.local", "cluster.local"];
        let names = search.iter().map(|domain| format!("{asked}.{domain}")).chain([asked.into()]);
        let names = names.take_while(|name| name != allowed).map(|name| name.parse().unwrap());
        let (names, search): (Vec<DomainName>, _) =
            (names.collect(), search.map(|it| it.parse().unwrap()));
        let verdict = |at: usize| {
            let is_allowed = |name: &DomainName| name.as_str() == allowed;
            deserves_line(&names[at], &search, is_allowed, |name| names[..at].contains(name))
        };
        (0..names.len()).map(verdict).collect()
    }

    #[test]
    fn one_try_of_a_denied_name_has_the_line() {
        let (line, quiet) = (Some(true), Some(false));
        assert_eq!(tries("web", ""), [line, quiet, quiet, quiet]);
        for complete in ["example.net", "db.dev.svc.cluster.local"] {
            assert_eq!(tries(complete, ""), [None, quiet, quiet, line]);
        }
    }

    #[test]
    fn a_try_before_the_allowed_one_has_none() {
        assert_eq!(tries("db.team", "db.team.svc.cluster.local"), [Some(false)]);
    }
}
