//! What holds for any request rules and requests. A line that starts with `{` is a rule. Any other is
//! a request: its method, its target and, if it has a body, its content type.

use std::collections::BTreeSet;

use agentbox_policies::{
    DomainName, RequestPolicy, Rule,
    http::{Access, Limits, Repository, Request, normalise_path},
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
        let readings = readings(&request.path);
        allowed_stays_below(&request, &readings);
        denied_in_any_spelling(&request, &readings);
        read_only_never_pushes(&request, &readings);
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

/// The segments that servers might see in a forwarded path. They differ in how often they decode,
/// and in what `\` and `;` mean. This shares no code with what it checks.
fn readings(path: &str) -> BTreeSet<Vec<String>> {
    let (mut readings, mut bytes) = (BTreeSet::new(), path.as_bytes().to_vec());
    for _ in 0..=3 {
        let text = String::from_utf8_lossy(&bytes);
        for separators in [&['/'][..], &['/', '\\']] {
            for ends in [&[][..], &[';']] {
                let mut segments = Vec::new();
                for segment in text.split(separators).flat_map(|it| it.split(ends).next()) {
                    match segment {
                        "" | "." => {}
                        ".." => drop(segments.pop()),
                        _ => segments.push(segment.to_owned()),
                    }
                }
                readings.insert(segments);
            }
        }
        bytes = decoded(&bytes);
    }
    readings
}

fn decoded(mut bytes: &[u8]) -> Vec<u8> {
    let (mut plain, digit) = (Vec::new(), |byte: &u8| char::from(*byte).to_digit(16));
    while let [first, rest @ ..] = bytes {
        let digits = rest.first().and_then(digit).zip(rest.get(1).and_then(digit));
        let escaped = digits.filter(|_| *first == b'%').map(|(high, low)| (high * 16 + low) as u8);
        plain.push(escaped.unwrap_or(*first));
        bytes = if escaped.is_some() { &rest[2..] } else { rest };
    }
    plain
}

/// The first two segments, as far as they are words that anyone might put in a rule.
fn leading_words<'a>(segments: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let is_word =
        |it: &&str| (1..64).contains(&it.len()) && it.bytes().all(|it| it.is_ascii_alphanumeric());
    segments.take(2).take_while(is_word).collect()
}

fn rule_for(words: &[&str]) -> Rule {
    format!("{{host: example.com, paths: [/{}]}}", words.join("/")).parse().unwrap()
}

/// A rule and a credential's limit agree, and no server finds the request outside their path.
fn allowed_stays_below(request: &Request, readings: &BTreeSet<Vec<String>>) {
    let words = leading_words(request.path.split(['/', '%', ';']).skip(1));
    let limits = Limits { paths: Some(vec![format!("/{}", words.join("/"))]), ..Limits::default() };
    let is_allowed = allowing(&rule_for(&words)).judge(request).is_ok();
    assert_eq!(limits.check("GET", &request.path, "").is_ok(), is_allowed, "{request:?}");
    for reading in readings.iter().filter(|_| is_allowed) {
        assert!(reading.iter().take(words.len()).eq(&words), "{request:?} may reach {reading:?}");
    }
}

fn denied_in_any_spelling(request: &Request, readings: &BTreeSet<Vec<String>>) {
    let places = readings.iter().map(|it| leading_words(it.iter().map(String::as_str)));
    for words in BTreeSet::from_iter(places) {
        let policy = RequestPolicy { deny: vec![rule_for(&words)], ..RequestPolicy::default() };
        assert!(policy.judge_bounds(request).is_err(), "{request:?} may reach {words:?}");
    }
}

fn read_only_never_pushes(request: &Request, readings: &BTreeSet<Vec<String>>) {
    let repositories = Some(vec![Repository::new("acme/*", Access::ReadOnly).unwrap()]);
    let limits = Limits { is_git: true, repositories, ..Limits::default() };
    if limits.check(&request.method, &request.path, &request.query).is_ok() {
        assert!(!request.query.contains("receive"), "{request:?}");
        for reading in readings {
            let is_fetch = reading.last().is_some_and(|it| it == "refs" || it == "git-upload-pack");
            assert!(reading[0] == "acme" && is_fetch, "{request:?} may reach {reading:?}");
        }
    }
}
