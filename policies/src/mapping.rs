//! The written form of a request rule: `{host: api.example.com, methods: [GET], paths: [/v1/]}`.

use crate::{
    Document, Node,
    http::{Access, Query, RequestFilter, parse_known_method},
};

const KEYS: &[&str] = &["host", "methods", "git", "paths", "exact", "ignore_case", "query", "only"];
/// With the bound on a path, these keep a rule's text within [`MAX_TEXT_BYTES`].
const MAX_ITEMS: usize = 64;
pub(crate) const MAX_QUERY_BYTES: usize = 2048;
const MAX_TEXT_BYTES: usize = 64 << 10;

/// Reads a mapping that stands alone, as on a command line.
pub(crate) fn parse(text: &str) -> Result<(String, RequestFilter), String> {
    if text.len() > MAX_TEXT_BYTES {
        return Err("this is too long; split it into several rules".into());
    }
    let read = Document::read(text, "", |root| {
        let (host, filter) = read(root);
        (host.text(HOST).unwrap_or_default().to_owned(), filter)
    });
    let is_cramped = KEYS
        .iter()
        .any(|key| text.split(&format!("{key}:")).skip(1).any(|rest| !rest.starts_with(' ')));
    let advice = if is_cramped { "; put a space after each key's colon" } else { "" };
    read.map_err(|error| error.message + advice)
}

pub(crate) const PLAIN_RULE: &str =
    "a rule such as example.com:22, with no space after the colon, and in quotes if it is IPv6";
pub(crate) const HOST: &str = "a name, such as api.example.com";

/// Returns the value of `host`, and the rest.
pub(crate) fn read(node: Node<'_>) -> (Node<'_>, RequestFilter) {
    // YAML takes `example.com: 22` and `2001:db8::` for mappings.
    if let [(name, _, value)] = node.entries("")[..]
        && (!KEYS.contains(&name) || value.is_number())
        && (value.is_number() || value.is_null() || name.contains(['.', ':']))
    {
        match value.is_mapping() {
            true => node.add_problem("a rule for requests names its host as \"host: NAME\""),
            false => node.add_problem(format_args!("found a mapping; write {PLAIN_RULE}")),
        }
    }
    let keys = node.section(KEYS);
    let mut filter = RequestFilter {
        methods: list(keys.get("methods"), "a method, such as GET", parse_known_method),
        git: keys.get("git").choice(&Access::WORDS),
        paths: list(keys.get("paths"), "a path, such as /v1/", RequestFilter::parse_path),
        exact: keys.get("exact").flag().unwrap_or(false),
        ignore_case: keys.get("ignore_case").flag().unwrap_or(false),
        query: keys.get("query").text("a query, such as \"a=1&b=2\"").map(Query::parse),
        only: keys.get("only").flag().unwrap_or(false),
    };
    if filter.git.is_some() {
        filter.paths.iter_mut().for_each(|it| it.truncate(it.trim_end_matches(".git").len()));
    }
    // A value that was forgotten must not widen the rule.
    for (name, key, value) in node.entries("") {
        if value.is_null() {
            key.add_problem(format_args!("{name:?} has no value; give it one, or remove the key"));
        }
    }
    if filter.query.as_ref().is_some_and(|query| query.encode().len() > MAX_QUERY_BYTES) {
        keys.get("query").add_problem("this query is too long");
    }
    if filter.git.is_some() && !filter.methods.is_empty() {
        keys.get("methods").add_problem("\"git\" chooses the methods; make this a rule of its own");
    }
    if (filter.exact || filter.ignore_case) && filter.paths.is_empty() {
        node.add_problem("\"exact\" and \"ignore_case\" are about paths; add \"paths:\"");
    }
    let host = keys.get("host");
    if host.text(HOST).is_none_or(|text| text.trim().is_empty()) {
        node.add_problem("a rule for requests needs a host; add \"host: api.example.com\"");
    }
    (host, filter)
}

/// An empty list would read as no limit, so it is an error.
pub(crate) fn list(
    node: Node<'_>,
    expected: &str,
    parse: impl Fn(&str) -> Result<String, String>,
) -> Vec<String> {
    let items = node.items();
    if items.len() > MAX_ITEMS {
        node.add_problem(format_args!("a rule can list {MAX_ITEMS} at most; split it"));
        return Vec::new();
    }
    let values = Vec::from_iter(items.iter().filter_map(|item| item.parse(expected, &parse)));
    let is_blank = |item: &Node<'_>| item.text(expected).is_some_and(|it| it.trim().is_empty());
    if !node.is_null() && items.iter().all(is_blank) {
        node.add_problem(format_args!("this is empty; write {expected}, or remove the key"));
    }
    values
}

/// One line, with no single quote in it, so that it can stand in a shell's.
pub(crate) fn write(host: &str, filter: &RequestFilter) -> String {
    let list = |items: &[String]| {
        let items = Vec::from_iter(items.iter().map(|item| scalar(item)));
        (!items.is_empty()).then(|| format!("[{}]", items.join(", ")))
    };
    let flag = |is_set: bool| is_set.then(|| "true".to_owned());
    let values = [
        Some(scalar(host)),
        list(&filter.methods),
        filter.git.map(|access| access.to_string()),
        list(&filter.paths),
        flag(filter.exact),
        flag(filter.ignore_case),
        filter.query.as_ref().map(|query| format!("\"{}\"", query.encode())),
        flag(filter.only),
    ];
    let given = KEYS.iter().zip(values).filter_map(|(key, it)| Some(format!("{key}: {}", it?)));
    format!("{{{}}}", Vec::from_iter(given).join(", "))
}

/// No value holds a double quote or a backslash.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/.-_~%@+=:".contains(c))
        && !text.ends_with(':')
        && !text.eq_ignore_ascii_case("null");
    if is_plain { text.into() } else { format!("\"{}\"", text.replace('\'', "\\x27")) }
}
