//! The entries of `domains`.

use std::net::SocketAddr;

use super::secret::Secret;
use crate::{
    Node, Rule, Target,
    http::{Query, RequestFilter, parse_known_method},
    mapping,
    wording::quote,
};

const ENTRY: &[&str] = &["host", "rules", "transform", "merge_mode"];
const RULE: &[&str] = &["schemes", "scheme", "methods", "method", "path", "query"];
const HOST: &str = "a host name";

#[derive(Default)]
pub(super) struct Entry {
    pub rules: Vec<Rule>,
    pub secrets: Vec<Secret>,
    /// The host whose earlier entries no longer count.
    pub replaces: Option<Target>,
}

pub(super) fn read(list: Node<'_>) -> Vec<Entry> {
    let read = |item: Node<'_>| match item.is_mapping() {
        true => mapping_entry(item),
        false => {
            let rules = on_ports(&item.parse(HOST, host)?, &[80, 443]);
            Some(Entry { rules, ..Entry::default() })
        }
    };
    list.items().into_iter().take_while(|item| item.count_rule()).filter_map(read).collect()
}

fn mapping_entry(item: Node<'_>) -> Option<Entry> {
    let entry = item.section(ENTRY);
    let (host, listed) = (entry.get("host").parse(HOST, host), entry.get("rules").items());
    if host.is_none() || listed.is_empty() {
        item.add_problem("this entry needs \"host:\", and \"rules:\" with at least one rule");
    }
    let host = host?;
    let listed = listed.into_iter().take_while(|rule| rule.count_rule());
    let rules = Vec::from_iter(listed.flat_map(|rule| request_rules(&host, rule)));
    let secrets = Secret::read_all(entry.get("transform"), &rules);
    if let Some(problem) = host.check_inspectable().err().filter(|_| !secrets.is_empty()) {
        item.add_problem(problem);
    }
    let replaces = entry.get("merge_mode").choice(&[("replace", host.target().clone())]);
    Some(Entry { rules, secrets, replaces })
}

fn request_rules(host: &Rule, node: Node<'_>) -> Vec<Rule> {
    let rule = node.section(RULE);
    let schemes = ["scheme", "schemes"].into_iter().flat_map(|key| rule.get(key).items());
    let ports = Vec::from_iter(schemes.filter_map(|it| it.choice(&[("http", 80), ("https", 443)])));
    if rule.get("schemes").is_empty_list() {
        rule.get("schemes").add_problem("this is empty; write http or https, or remove the key");
    }
    let methods = ["method", "methods"]
        .map(|key| mapping::list(rule.get(key), "a method", parse_known_method));
    let (paths, exact) = path(rule.get("path"));
    let query = query(rule.get("query"));
    let filter =
        RequestFilter { methods: methods.concat(), paths, exact, query, ..Default::default() };
    let hosts = on_ports(host, if ports.is_empty() { &[80, 443] } else { &ports });
    let limit =
        |host: &Rule| host.limited_to(filter.clone()).map_err(|it| node.add_problem(it)).ok();
    hosts.iter().filter_map(limit).collect()
}

/// A prefix there is any start of a path, and need not end at a slash.
fn path(node: Node<'_>) -> (Vec<String>, bool) {
    let keys = node.section(&["exact", "prefix"]);
    let exact = keys.get("exact").parse("a path", RequestFilter::parse_path);
    let prefix =
        keys.get("prefix").parse("a path", |it| RequestFilter::parse_path(&format!("{it}*")));
    if !node.is_null() && exact.is_some() == prefix.is_some() {
        node.add_problem("write one of \"exact: /PATH\" and \"prefix: /PATH\"");
    }
    (Vec::from_iter(exact.clone().or(prefix)), exact.is_some())
}

fn query(node: Node<'_>) -> Option<Query> {
    let exact = Some(node).filter(|it| !it.is_null())?.section(&["exact"]).get("exact");
    if !exact.is_mapping() {
        node.add_problem("write \"exact:\" with the parameters, or \"exact: {}\" for no query");
    }
    let parameters = exact.entries("parameters").into_iter().flat_map(|(name, _, values)| {
        let values = values.items().into_iter().filter_map(|it| it.text("a value"));
        values.map(move |value| (name.to_owned(), value.to_owned()))
    });
    let query: Query = parameters.collect();
    if query.encode().len() > mapping::MAX_QUERY_BYTES {
        node.add_problem("this query is too long");
    }
    Some(query)
}

/// One name, wildcard or address.
fn host(text: &str) -> Result<Rule, String> {
    let rule = Rule::parse_plain(text).map_err(|problem| format!("{}: {problem}", quote(text)))?;
    let is_range =
        matches!(rule.target(), Target::Network(it) if it.prefix_len() < it.max_prefix_len());
    if rule.ports().is_none() && !is_range {
        return Ok(rule);
    }
    Err(format!(
        "{} is not a host; ports and ranges need a file with \"network:\" and \"allow:\"",
        quote(text)
    ))
}

/// Without a port, an address would be open on all.
fn on_ports(host: &Rule, ports: &[u16]) -> Vec<Rule> {
    let on = |&port: &u16| match host.target() {
        Target::Network(range) => SocketAddr::new(range.addr(), port).to_string().parse().ok(),
        name => format!("{name}:{port}").parse().ok(),
    };
    match host.target() {
        Target::Name(_) | Target::Wildcard(_) if ports.contains(&80) && ports.contains(&443) => {
            vec![host.clone()]
        }
        _ => ports.iter().filter_map(on).collect(),
    }
}
