//! The `credentials` key. The built-in services are entries of the same form.

use std::path::Path;

use agentbox_broker::{Endpoint, Header};
use agentbox_policies::{
    Document, Node, Presets, Rule, Section,
    http::{Access, Repository, normalise_path, parse_method},
};

use super::values::{self, words};
use crate::credentials::{CredentialConfig, MAX_CREDENTIALS, Route, Source};

const SERVICES: [(&str, &str); 5] = [
    ("anthropic", include_str!("../../services/anthropic.yaml")),
    ("gemini", include_str!("../../services/gemini.yaml")),
    ("git", include_str!("../../services/git.yaml")),
    ("github", include_str!("../../services/github.yaml")),
    ("openai", include_str!("../../services/openai.yaml")),
];
const ENTRY: &[&str] = &[
    "service",
    "name",
    "from",
    "optional",
    "replaces_presets",
    "upstream",
    "hosts",
    "header",
    "username",
    "protocol",
    "variables",
    "args",
    "methods",
    "paths",
    "repositories",
    "requests_per_minute",
];
const SOURCES: &[&str] = &["env", "file", "command", "systemd"];
const MAX_RATE: usize = 1_000_000;

/// Lays each entry over the earlier one of its name, or else over its built-in service.
pub fn apply(
    list: Node<'_>,
    folder: &Path,
    is_profile: bool,
    presets: &Presets,
    credentials: &mut Vec<CredentialConfig>,
) {
    let mut seen = Vec::new();
    for item in list.items() {
        let entry = item.section(ENTRY);
        let [service, name] = ["service", "name"].map(|key| entry.get(key).parse("a name", name));
        let replaced = preset_names(entry.get("replaces_presets"), presets);
        let Some(name) = name.or(service) else {
            item.add_problem("this entry needs a service; add \"service:\"");
            read(&entry, folder, &mut CredentialConfig::default());
            continue;
        };
        if seen.contains(&name) {
            item.add_problem(format_args!("{name} is in this list twice; give one a \"name:\""));
        }
        seen.push(name);
        let place = credentials.iter().position(|earlier| earlier.name == name);
        let mut credential = match place {
            Some(place) => credentials.remove(place),
            None => CredentialConfig { name: name.into(), ..built_in(service.unwrap_or(name)) },
        };
        let base = |it: &CredentialConfig| it.route.as_ref().map(Route::to_string);
        // A key that the user chose for one upstream must not go to another. A built-in service's
        // default source is not such a choice, so an entry or a profile for a gateway may use it.
        let has_own_key = place.is_some() && (credential.has_named_source || !is_profile);
        let named_with_key = base(&credential).filter(|_| has_own_key);
        credential.has_named_source |= !entry.get("from").is_null();
        read(&entry, folder, &mut credential);
        credential.replaced_presets = replaced.unwrap_or(credential.replaced_presets);
        let is_moved = named_with_key.is_some() && named_with_key != base(&credential);
        if is_moved && entry.get("from").is_null() {
            let key = if entry.get("hosts").is_null() { "upstream" } else { "hosts" };
            entry.get(key).add_problem(format_args!(
                "{name} has another upstream in a weaker file or outside this profile, and that \
                 one's key is not sent here; add \"from:\" with the key for this one"
            ));
        } else if let Some((key, fault)) = fault(&credential) {
            // A value that could not be read keeps its own, better message.
            Some(entry.get(key)).filter(|node| !node.is_null()).unwrap_or(item).add_problem(fault);
        } else if credentials.len() == MAX_CREDENTIALS {
            item.add_problem(format_args!(
                "a sandbox can have {MAX_CREDENTIALS} credentials at most"
            ));
        } else {
            credentials.push(credential);
        }
    }
}

fn preset_names(list: Node<'_>, presets: &Presets) -> Option<Vec<String>> {
    let known = |name: &str| presets.require(name).map(|_| name.to_owned());
    let names = list.items().into_iter().filter_map(|item| item.parse("a preset", known));
    (!list.is_null()).then(|| names.collect())
}

/// Empty for a service that is the user's own.
fn built_in(service: &str) -> CredentialConfig {
    let mut credential = CredentialConfig::default();
    if let Some((name, text)) = SERVICES.iter().find(|(name, _)| *name == service) {
        let document = Document::parse(text, name).expect("a built-in service is YAML");
        read(&document.root().section(ENTRY), Path::new("/"), &mut credential);
        debug_assert!(document.problems().is_empty(), "{name} is not valid");
    }
    credential
}

/// Why the credential is incomplete or inconsistent, and the YAML key to report that at.
fn fault(credential: &CredentialConfig) -> Option<(&'static str, String)> {
    let name = &credential.name;
    let has_url =
        credential.variables.values().chain(&credential.args).any(|t| t.contains("{url}"));
    let is_inspected = matches!(credential.route, Some(Route::Hosts(_)));
    Some(if credential.route.is_none() {
        let known = SERVICES.map(|(name, _)| name).join(", ");
        (
            "upstream",
            format!("{name} is not built in, as {known} are; add \"upstream: https://...\""),
        )
    } else if credential.header.is_none() {
        ("header", format!("{name} needs the header that carries its key; add \"header:\""))
    } else if credential.source.is_none() {
        ("from", format!("{name} needs a source for its key; add \"from: {{env: NAME}}\""))
    } else if is_inspected && (credential.limits.is_git || !credential.limits_in_words().is_empty())
    {
        (
            "hosts",
            format!(
                "{name} has \"hosts:\", so its limits are request rules; write them there, or in the policy"
            ),
        )
    } else if is_inspected && (has_url || !credential.args.is_empty()) {
        (
            "hosts",
            format!("{name} has \"hosts:\", so it has no {{url}} and no \"args:\"; remove those"),
        )
    } else if is_inspected {
        return None;
    } else if !credential.limits.is_git && credential.limits.repositories.is_some() {
        ("repositories", format!("{name} is not git, so it has no repositories; use \"paths:\""))
    } else if !credential.limits.is_git && !has_url {
        (
            "variables",
            format!("nothing tells the sandbox of {name}; add \"variables: {{NAME: '{{url}}'}}\""),
        )
    } else {
        return None;
    })
}

fn read(entry: &Section<'_>, folder: &Path, credential: &mut CredentialConfig) {
    let given = |key| Some(entry.get(key)).filter(|node| !node.is_null());
    if let Some(from) = given("from") {
        credential.source = source(from, folder);
    }
    credential.is_optional = entry.get("optional").flag().unwrap_or(credential.is_optional);
    if let Some(upstream) = given("upstream") {
        credential.route = upstream.parse("a URL", str::parse::<Endpoint>).map(Route::Upstream);
    }
    if let Some(list) = given("hosts") {
        let hosts = Vec::from_iter(list.items().into_iter().filter_map(host));
        credential.route = (!hosts.is_empty()).then_some(Route::Hosts(hosts));
        if given("upstream").is_some() {
            list.add_problem(
                "a key goes to an upstream or to inspected hosts; keep one of the two",
            );
        }
    }
    if let Some(header) = given("header") {
        credential.header = header.parse("a header, in quotes", str::parse::<Header>);
    }
    if let Some(username) = given("username") {
        credential.header = username.parse("a user's name", Header::basic);
        if given("header").is_some() {
            username.add_problem("a username sets the header too; keep one of the two");
        }
    }
    for (name, key, value) in entry.get("variables").entries("names, each with its value") {
        key.parse("a name", values::variable_name);
        let template = value.text("a value in quotes, such as \"{url}\"").unwrap_or_default();
        credential.variables.insert(name.into(), template.into());
    }
    if let Some(args) = given("args") {
        credential.args = words(args);
    }

    let limits = &mut credential.limits;
    let protocols = [("http", false), ("git", true)];
    limits.is_git = entry.get("protocol").choice(&protocols).unwrap_or(limits.is_git);
    if let Some(list) = given("methods") {
        let methods =
            list.items().into_iter().filter_map(|item| item.parse("a method", parse_method));
        limits.methods = Some(methods.collect());
    }
    if let Some(list) = given("paths") {
        let paths = list.items().into_iter().filter_map(|item| item.parse("a path", prefix));
        limits.paths = Some(paths.collect());
    }
    if let Some(list) = given("repositories") {
        limits.repositories = Some(list.items().into_iter().filter_map(repository).collect());
    }
    if let Some(rate) = given("requests_per_minute") {
        credential.requests_per_minute = rate.parse("a number", |text| {
            let rate = text.parse().ok().filter(|rate| (1..=MAX_RATE).contains(rate));
            rate.ok_or(format!("{text:?} is not a number from 1 to {MAX_RATE}"))
        });
    }
}

/// No message quotes a value here, since it may be the key itself, written by mistake.
fn source(node: Node<'_>, folder: &Path) -> Option<Source> {
    const ADVICE: &str = "write one of env, file, command or systemd, as in {env: NAME}";
    if !node.is_mapping() {
        node.add_problem(format_args!("this says where the key is, and never holds it; {ADVICE}"));
        return None;
    }
    let section = node.section(SOURCES);
    let variable = |item: Node<'_>| {
        item.parse("a variable's name", |text| {
            values::variable_name(text).map_err(|_| "write the variable's name, without a $")
        })
    };
    let names = Vec::from_iter(section.get("env").items().into_iter().filter_map(variable));
    let words = words(section.get("command"));
    let sources = [
        (!names.is_empty()).then_some(Source::Variable(names)),
        section.get("file").parse("a path", |t| values::host_path(t, folder)).map(Source::File),
        (!words.is_empty()).then(|| Source::Command { words, folder: folder.into() }),
        section.get("systemd").parse("a credential's name", |text| match text.contains('/') {
            true => Err("write the name that LoadCredential= gives it, not a path"),
            false => Ok(Source::Systemd(text.into())),
        }),
    ];
    if SOURCES.iter().filter(|key| !section.get(key).is_null()).count() != 1 {
        node.add_problem(ADVICE);
    }
    sources.into_iter().flatten().next()
}

fn repository(item: Node<'_>) -> Option<Repository> {
    let (name, access) = if item.is_mapping() {
        let entry = item.section(&["name", "access"]);
        (entry.get("name"), entry.get("access").choice(&Access::WORDS))
    } else {
        (item, None)
    };
    let access = access.unwrap_or(Access::ReadOnly);
    let repository = name.parse("owner/repository", |text| Repository::new(text, access));
    if repository.is_none() {
        item.add_problem("this entry needs a name such as owner/repository");
    }
    repository
}

fn name(text: &str) -> Result<&str, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (is_plain && text.len() <= 32)
        .then_some(text)
        .ok_or_else(|| format!("{text:?} is not a name; use up to 32 letters, digits, - and _"))
}

fn host(item: Node<'_>) -> Option<Rule> {
    let rule = Rule::from_node(item)?;
    rule.check_inspectable().map(|()| rule).map_err(|problem| item.add_problem(problem)).ok()
}

fn prefix(text: &str) -> Result<String, String> {
    let path =
        normalise_path(text).ok().filter(|_| text.starts_with('/') && !text.contains(['*', '?']));
    path.ok_or_else(|| format!("{text:?} is not the start of a path; write one like /v1/messages"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(texts: &[&str]) -> Result<Vec<CredentialConfig>, String> {
        let mut credentials = Vec::new();
        for text in texts {
            let document = Document::parse(text, "f").unwrap();
            apply(document.root(), Path::new("/p"), false, &Presets::builtin(), &mut credentials);
            if let Some(problem) = document.problems().first() {
                return Err(problem.to_string());
            }
        }
        Ok(credentials)
    }

    #[test]
    fn every_built_in_service_is_complete_once_it_has_a_source() {
        for (name, _) in SERVICES {
            merged(&[&format!("{{service: {name}, from: {{env: K}}}}")]).unwrap();
        }
    }

    #[test]
    fn a_later_entry_keeps_the_source_and_the_limits_that_it_does_not_name() {
        let defaults = "{service: openai, from: {file: key}, methods: post}";
        let all = merged(&[defaults, "{service: openai, optional: true}"]).unwrap();
        let [only] = &all[..] else { panic!("{} credentials", all.len()) };
        assert!(matches!(&only.source, Some(Source::File(path)) if path == "/p/key"));
        assert_eq!((only.is_optional, &only.limits.methods), (true, &Some(vec!["POST".into()])));
    }

    #[test]
    fn a_key_goes_only_to_the_upstream_that_was_named_with_it() {
        for first in ["{service: openai, from: {file: key}}", "service: openai"] {
            let over = |more| merged(&[first, &format!("{{service: openai, upstream: {more}}}")]);
            assert!(over("'https://b.test'").err().unwrap().contains("add \"from:\""));
            over("'https://b.test', from: {env: B}").unwrap();
            over("'https://API.openai.com/'").unwrap();
        }
    }

    #[test]
    fn a_fault_names_its_fix_and_never_a_misplaced_key() {
        for (text, fix) in [
            ("service: antropic", "anthropic, gemini"),
            ("service: git", "from:"),
            ("{service: openai, from: sk-made-up}", "never holds it"),
            ("{service: openai, from: {env: sk-made-up}}", "needs a source"),
            ("{service: openai, from: {env: A, file: b}}", "one of env"),
            ("{service: openai, repositories: a/b}", "paths:"),
            ("{service: openai, paths: v1}", "/v1/messages"),
            ("[service: openai, service: openai]", "twice"),
        ] {
            let problem = merged(&[text]).err().unwrap();
            assert!(problem.contains(fix) && !problem.contains("made-up"), "{problem}");
        }
    }
}
