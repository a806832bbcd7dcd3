//! What holds for any request rules and requests. A line that starts with `{` is a rule. Any other is
//! a request: its method, its target and, if it has a body, its content type.

use agentbox_policies::{
    DomainName, RequestPolicy, Rule,
    http::{Request, normalise_path},
};

const MAX_LINES: usize = 32;

pub(crate) fn hold_for(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (rules, requests): (Vec<_>, Vec<_>) =
        text.lines().take(MAX_LINES).partition(|line| line.starts_with('{'));
    let rules = Vec::from_iter(rules.into_iter().filter_map(read_rule));
    for request in requests.into_iter().filter_map(read_request) {
        rules.iter().for_each(|rule| deny_beats_allow(rule, &request));
        suggestion_works(&request);
    }
}

fn read_rule(line: &str) -> Option<Rule> {
    let parsed = line.parse::<Rule>();
    match &parsed {
        Ok(rule) => assert_eq!(rule.to_string().parse::<Rule>().ok().as_ref(), Some(rule)),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
    parsed.ok()
}

fn read_request(line: &str) -> Option<Request> {
    let mut words = line.splitn(3, ' ');
    let (method, target, content_type) = (words.next()?, words.next()?, words.next());
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let path = normalise_path(path).ok()?;
    assert_eq!(normalise_path(&path).as_ref(), Ok(&path));
    Some(Request {
        method: method.into(),
        path,
        query: query.into(),
        content_type: content_type.unwrap_or_default().into(),
        sends_data: content_type.is_some(),
    })
}

fn allowing(rule: &Rule) -> RequestPolicy {
    RequestPolicy { allow: vec![rule.clone()], ..RequestPolicy::default() }
}

fn deny_beats_allow(rule: &Rule, request: &Request) {
    let both = RequestPolicy { deny: vec![rule.clone()], ..allowing(rule) };
    assert!(both.judge(request).is_err(), "{rule} as a deny rule lets {request:?} pass");
}

/// The user pastes it into a shell, between single quotes.
fn suggestion_works(request: &Request) {
    let name: DomainName = "example.com".parse().unwrap();
    let Some(rule) = Rule::for_request(&name, 443, request) else { return };
    let text = rule.to_string();
    assert!(!text.contains(|c: char| c == '\'' || c.is_control()), "{text:?}");
    assert_eq!(allowing(&text.parse().unwrap()).judge(request), Ok(()), "{text} for {request:?}");
}
