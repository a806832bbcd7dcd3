//! Adds and removes rules in the text of a policy file, leaving all else as it is.
//!
//! This proposes small edits from a rough reading of the text, and takes the first after which the
//! real parser finds exactly the intended policy.
//!
//! `yamlpatch` is not used because it cannot append to a `[...]` list without rewriting it and
//! dropping its comments, puts LF into CRLF files, and cannot add to an empty file or section.

use std::ops::Range;

use agentbox_policies::{Format, Network, Rule, yaml};

use super::tokens::{Token, tokens};

#[derive(Clone, Copy)]
pub enum List {
    Allow,
    Deny,
}

impl List {
    pub fn key(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
        }
    }

    fn of(self, network: &mut Network) -> &mut Vec<Rule> {
        match self {
            Self::Allow => &mut network.allow,
            Self::Deny => &mut network.deny,
        }
    }
}

/// A part of the text, and what to put in its place.
type Edit = (Range<usize>, String);

/// The text with the rule at the end of the list, unless it is there already.
pub fn add(text: &str, list: List, rule: &Rule) -> Option<String> {
    let mut wanted = read(text)?;
    if list.of(&mut wanted).contains(rule) {
        return Some(text.into());
    }
    list.of(&mut wanted).push(rule.clone());
    append(text, list.key(), &rule.to_string(), &wanted)
}

/// The text with the preset, which it must not have yet.
pub fn add_preset(text: &str, name: &str) -> Option<String> {
    let mut wanted = read(text)?;
    wanted.presets.push(name.into());
    append(text, "presets", name, &wanted)
}

pub fn read(text: &str) -> Option<Network> {
    Network::import(text, "").ok().map(|(network, _)| network)
}

fn append(text: &str, key: &str, item: &str, wanted: &Network) -> Option<String> {
    let gap = if text.is_empty() || text.ends_with(['\n', '\r']) { "" } else { "\n" };
    if Format::of(text) == Format::List {
        // There a name without a dot needs one at its end.
        let lines = ["", "."].map(|dot| insert(text.len(), format!("{gap}{item}{dot}\n")));
        return first_correct(text, lines.into_iter(), wanted);
    }
    let item = if item.starts_with('{') { item.into() } else { yaml::scalar(item) };
    let (key, tokens) = (format!("{key}:"), tokens(text));
    let from = |key: &str| -> Vec<_> {
        (0..tokens.len()).filter(|&at| tokens[at].text == key).map(|at| &tokens[at..]).collect()
    };
    let in_list = from(&key).into_iter().flat_map(|tokens| extend_list(tokens, &item));
    let in_section = from("network:").into_iter().map(|tokens| start_list(tokens, &key, &item));
    let at_end = insert(text.len(), format!("{gap}network:\n  {key}\n    - {item}\n"));
    first_correct(text, in_list.chain(in_section).chain([at_end]), wanted)
}

/// The text without the rule in the list, however it is spelt there.
pub fn remove(text: &str, list: List, rule: &Rule) -> Option<String> {
    let spells_rule = |word: &str| word.parse::<Rule>().as_ref() == Ok(rule);
    remove_all(text, spells_rule, |network| {
        let index = list.of(network).iter().position(|listed| listed == rule);
        index.map(|index| list.of(network).remove(index)).is_some()
    })
}

/// The text without a preset, under any name for which `is_its_name` holds.
pub fn remove_preset(text: &str, is_its_name: impl Fn(&str) -> bool) -> Option<String> {
    remove_all(text, &is_its_name, |network| {
        let index = network.presets.iter().position(|name| is_its_name(name));
        index.map(|index| network.presets.remove(index)).is_some()
    })
}

/// Drops one of the words that `is_meant` for each item that `take` removes from the policy.
fn remove_all(
    text: &str,
    is_meant: impl Fn(&str) -> bool,
    take: impl Fn(&mut Network) -> bool,
) -> Option<String> {
    let (mut text, mut wanted) = (text.to_owned(), read(text)?);
    let is_meant = |word: &str| is_meant(word.trim_matches(['"', '\'']));
    while take(&mut wanted) {
        let edits = if Format::of(&text) == Format::List {
            let mut start = 0;
            let lines = text.split_inclusive('\n').map(|line| {
                start += line.len();
                (start - line.len()..start, line)
            });
            let has_it = |line: &str| {
                is_meant(line.trim())
                    || line
                        .split(|c: char| c.is_whitespace() || "#\u{feff}".contains(c))
                        .any(is_meant)
            };
            Vec::from_iter(
                lines.filter(|(_, line)| has_it(line)).map(|(at, _)| (at, String::new())),
            )
        } else {
            let tokens = tokens(&text);
            let meant = (1..tokens.len()).filter(|&at| is_meant(tokens[at].text));
            meant.map(|at| drop_item(&text, &tokens, at)).collect()
        };
        text = first_correct(&text, edits.into_iter(), &wanted)?;
    }
    Some(text)
}

fn first_correct(
    text: &str,
    edits: impl Iterator<Item = Edit>,
    wanted: &Network,
) -> Option<String> {
    let newline = line_break(text);
    let apply = |(part, new): Edit| {
        [&text[..part.start], &new.replace('\n', newline), &text[part.end..]].concat()
    };
    edits.map(apply).find(|edited| read(edited).as_ref() == Some(wanted))
}

/// The line break that the file uses.
fn line_break(text: &str) -> &'static str {
    ["\r\n", "\n", "\r"].into_iter().find(|it| text.contains(it)).unwrap_or("\n")
}

fn insert(at: usize, new: String) -> Edit {
    (at..at, new)
}

/// `tokens` start with the list's key.
fn extend_list(tokens: &[Token<'_>], item: &str) -> Vec<Edit> {
    let key = &tokens[0];
    let anchored = tokens.get(1).is_some_and(|token| token.text.starts_with('&'));
    let value = &tokens[1 + usize::from(anchored)..];
    let as_first = insert(key.line.end, format!("\n{}  - {item}", key.indent()));
    let Some(first) = value.first() else { return vec![as_first] };
    match first.text {
        "[" => {
            let inside = value.iter().take_while(|token| token.text != "]");
            let last = inside.clone().last().unwrap_or(first);
            let gap = match inside.filter(|token| token.text != ",").last() {
                Some(item) if item.line != first.line => format!("\n{}", item.indent()),
                _ => " ".into(),
            };
            vec![match last.text {
                "[" => insert(last.end(), item.into()),
                "," if gap != " " => insert(last.line.end, format!("{gap}{item},")),
                "," => insert(last.end(), format!(" {item},")),
                _ => insert(last.end(), format!(",{gap}{item}")),
            }]
        }
        "-" => {
            let in_list = |token: &&Token<'_>| token.text == "-" || token.column() > first.column();
            let last = value.iter().take_while(in_list).last().unwrap_or(first);
            vec![insert(last.line.end, format!("\n{}- {item}", first.indent()))]
        }
        "null" | "~" => vec![(first.span(), format!("[{item}]"))],
        lone => vec![as_first, (first.span(), format!("[{lone}, {item}]"))],
    }
}

/// `tokens` start with the section's key.
fn start_list(tokens: &[Token<'_>], key: &str, item: &str) -> Edit {
    let indent = match tokens.get(1) {
        Some(next) if next.text == "{" => return insert(next.end(), format!("{key} [{item}], ")),
        Some(next) if matches!(next.text, "null" | "~") => {
            return (next.span(), format!("{{{key} [{item}]}}"));
        }
        Some(next) if next.line != tokens[0].line && next.column() > 0 => next.indent(),
        _ => "  ".into(),
    };
    insert(tokens[0].line.end, format!("\n{indent}{key}\n{indent}{indent}- {item}"))
}

fn drop_item(text: &str, tokens: &[Token<'_>], at: usize) -> Edit {
    let (before, item) = (&tokens[at - 1], &tokens[at]);
    let (first, last) = match tokens.get(at + 1) {
        _ if before.text == "-" => (before, item),
        Some(after) if after.text == "," && !before.text.ends_with(':') => (item, after),
        _ if before.text == "," && before.line == item.line => {
            return (before.start..item.end(), String::new());
        }
        _ if before.text.ends_with(':') => return (item.span(), "[]".into()),
        _ => (item, item),
    };
    let rest = text[last.end()..last.line.end].trim_start();
    if rest.is_empty() && text[first.line.start..first.start].trim().is_empty() {
        let after = &text[last.line.end..];
        let end = last.line.end + if after.starts_with("\r\n") { 2 } else { after.len().min(1) };
        return (first.line.start..end, String::new());
    }
    (first.start..last.line.end - rest.len(), String::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text before and after, where `«…»` marks what only the longer of the two has.
    fn both(marked: &str) -> (String, String) {
        let pieces = || marked.split(['«', '»']);
        (pieces().step_by(2).collect(), pieces().collect())
    }

    fn rule() -> Rule {
        "new.test".parse().unwrap()
    }

    #[test]
    fn adding_and_removing_touch_nothing_but_the_rule() {
        for marked in [
            "# top\nnetwork:\n  allow:  # why\n    - a.test  # mine\n«    - new.test\n»\n  # next\n  deny: [b.test]\n",
            "network:\n  allow:\n  - a.test\n«  - new.test\n»  mode: audit\n",
            "\u{feff}network:\r\n  allow:\r\n    - a.test\r\n«    - new.test\r\n»",
            "network:\r  allow:\r    - a.test\r«    - new.test\r»  mode: audit\r",
            "network:\n  allow:\n«    - new.test\n»  deny: b.test\n",
            "network:\n  allow: [a.test, \"[2001:db8::1]:443\"«, new.test»] # ]\n",
            "network:\n  allow: [«new.test»]\n",
            "network:\n  allow: [\n    a.test, # mine\n«    new.test,\n»  ]\n",
            "network: {deny: [new.test], allow: &list [a.test«, new.test»]}",
            "agent:\n  build_script: |\n    echo 'allow: [new.test]\n    allow: [x]\nnetwork:\n  allow: [a.test«, new.test»]\n",
        ] {
            let (without, with) = both(marked);
            assert_eq!(add(&without, List::Allow, &rule()).as_ref(), Some(&with));
            assert_eq!(add(&with, List::Allow, &rule()).as_ref(), Some(&with));
            assert_eq!(remove(&with, List::Allow, &rule()), Some(without));
        }
    }

    #[test]
    fn what_is_missing_around_the_rule_is_added() {
        for marked in [
            "# nothing yet«\nnetwork:\n  allow:\n    - new.test\n»",
            "network: # mine\n«    allow:\n        - new.test\n»    presets: [github]\n",
            "network:\n«  allow:\n    - new.test\n»env: []\n",
            "network: {«allow: [new.test], »mode: audit}",
            "network:\n  allow: «[»a.test«, new.test]» # lone\n",
        ] {
            let (without, with) = both(marked);
            assert_eq!(add(&without, List::Allow, &rule()), Some(with));
        }
    }

    #[test]
    fn every_spelling_is_removed_and_its_comment_stays() {
        let (without, with) =
            both("network:\n  allow:\n    «- 'NEW.test.' »# why\n    - a.test\n«    - new.test\n»");
        assert_eq!(remove(&with, List::Allow, &rule()), Some(without));
    }

    #[test]
    fn a_rule_is_removed_with_its_dash_or_comma_from_another_line() {
        for marked in [
            "network:\n  allow:\n  - a.test\n«  -\n    new.test\n»",
            "network:\n  allow: [«new.test\n    , »a.test]\n",
        ] {
            let (without, with) = both(marked);
            assert_eq!(remove(&with, List::Allow, &rule()), Some(without));
        }
    }

    #[test]
    fn a_wildcard_is_quoted() {
        let added = add("network: {deny: []}", List::Deny, &"*.a.test".parse().unwrap());
        assert_eq!(added.unwrap(), "network: {deny: ['*.a.test']}");
    }

    #[test]
    fn every_form_of_rule_can_be_added_to_both_kinds_of_list() {
        let rules = "a.test:* *.a.test:22/udp host:80 10.0.0.0/8 2001:db8:: 2001:db8::/32 [2001:db8::1]:443";
        for rule in rules.split(' ').map(|rule| rule.parse().unwrap()) {
            for text in ["network: {allow: [b.test]}", "network:\n  allow:\n  - b.test\n"] {
                let added = add(text, List::Allow, &rule).unwrap();
                assert_eq!(remove(&added, List::Allow, &rule).as_deref(), Some(text));
            }
        }
    }

    #[test]
    fn an_edit_that_would_change_more_is_not_made() {
        let shared = "network:\n  allow: &both [a.test]\n  deny: *both\n";
        assert_eq!(add(shared, List::Allow, &rule()), None);
    }
}
