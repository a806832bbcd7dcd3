//! Reads a file of settings, and says where each fault is.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    ops::RangeInclusive,
    path::{self, Path, PathBuf},
    time::Duration,
};

use agentbox_policies::{Document, Node};
use anyhow::{Result, bail};
use jiff::SignedDuration;
use regex::Regex;
use sha2::{Digest, Sha256};

use super::types::{ExecutionSettings, Language, Pattern, SessionSettings, Settings, Tls};
use crate::{
    limits::Limits,
    owner::{Owner, check_name},
};

const DEFAULTS: &str = include_str!("../../data/defaults.yaml");
const MIN_KEY_LENGTH: usize = 16;
const COUNT: RangeInclusive<u64> = 0..=1_000_000;
const POSITIVE: RangeInclusive<u64> = 1..=100_000_000;
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

const FILE: &[&str] = &[
    "grpc",
    "rest",
    "behind_proxy",
    "tls",
    "keys",
    "origins",
    "sessions",
    "executions",
    "history",
    "kubernetes",
    "languages",
    "code_patterns",
    "output_patterns",
];
const SESSIONS: &[&str] = &["max", "idle_timeout", "pool", "storage", "tenant_quota_mb", "limits"];
const EXECUTIONS: &[&str] = &[
    "max_running",
    "max_waiting",
    "max_agents",
    "requests_per_second",
    "burst",
    "work_dir_roots",
    "screen",
];
const LANGUAGE: &[&str] =
    &["file", "command", "env", "image", "agent", "timeout", "max_timeout", "limits"];

impl Settings {
    /// The defaults, and over them the text of a file. The error lists all its faults.
    pub fn read(file: Option<(&Path, &str)>) -> Result<Self> {
        let mut settings = Self::default();
        for (path, text) in [("defaults.yaml".as_ref(), DEFAULTS)].into_iter().chain(file) {
            let document = Document::parse(text, &path.to_string_lossy())?;
            let path = path::absolute(path)?;
            settings.apply(document.root(), path.parent().unwrap_or(&path));
            let problems = Vec::from_iter(document.problems().iter().map(ToString::to_string));
            if !problems.is_empty() {
                bail!(problems.join("\n"));
            }
        }
        Ok(settings)
    }

    fn apply(&mut self, root: Node<'_>, folder: &Path) {
        let file = root.section(FILE);
        self.grpc = address(file.get("grpc")).or(self.grpc);
        self.rest = address(file.get("rest")).or(self.rest);
        set(&mut self.behind_proxy, file.get("behind_proxy").flag());
        self.tls = tls(file.get("tls"), folder);
        for (name, key, value) in file.get("keys").entries("names, each with its key") {
            let owner = Owner::of_key(name).map_err(|problem| key.add_problem(problem));
            match (owner, value.parse("a key", digest)) {
                (Ok(owner), Some(digest)) if !self.keys.contains_key(&digest) => {
                    self.keys.insert(digest, owner);
                }
                _ => value.add_problem("each name needs a key of its own"),
            }
        }
        let origins = file.get("origins").items().into_iter();
        self.origins = origins.filter_map(|it| it.parse("an origin", origin)).collect();

        let history = file.get("history").section(&["url", "retention"]);
        self.history_url = history.get("url").parse("a URL", |url| database(url, folder));
        set(&mut self.retention, duration(history.get("retention")));
        let kubernetes = file.get("kubernetes").section(&["lifetime"]);
        set(&mut self.sessions.lifetime, duration(kubernetes.get("lifetime")));
        sessions(file.get("sessions"), folder, &mut self.sessions);
        executions(file.get("executions"), folder, &mut self.executions);
        languages(file.get("languages"), &mut self.executions.languages);
        patterns(file.get("code_patterns"), &mut self.executions.code_patterns);
        patterns(file.get("output_patterns"), &mut self.executions.output_patterns);
    }
}

fn sessions(node: Node<'_>, folder: &Path, into: &mut SessionSettings) {
    let section = node.section(SESSIONS);
    set(&mut into.max, number(section.get("max"), COUNT));
    set(&mut into.pool, number(section.get("pool"), COUNT));
    set(&mut into.idle_timeout, duration(section.get("idle_timeout")));
    set(&mut into.tenant_quota_mb, number(section.get("tenant_quota_mb"), POSITIVE));
    into.storage = path(section.get("storage"), folder);
    limits(section.get("limits"), &mut into.limits);
}

fn executions(node: Node<'_>, folder: &Path, into: &mut ExecutionSettings) {
    let section = node.section(EXECUTIONS);
    set(&mut into.max_running, number(section.get("max_running"), POSITIVE));
    set(&mut into.max_waiting, number(section.get("max_waiting"), COUNT));
    set(&mut into.max_agents, number(section.get("max_agents"), COUNT));
    set(&mut into.requests_per_second, number(section.get("requests_per_second"), POSITIVE));
    set(&mut into.burst, number(section.get("burst"), POSITIVE));
    set(&mut into.screen, section.get("screen").flag());
    for item in section.get("work_dir_roots").items() {
        match path(item, folder).map(|root| root.canonicalize()) {
            Some(Err(error)) => item.add_problem(format_args!("cannot open this folder: {error}")),
            root => into.work_dir_roots.extend(root.and_then(Result::ok)),
        }
    }
}

fn languages(node: Node<'_>, into: &mut BTreeMap<String, Language>) {
    for (name, key, value) in node.entries("languages by name") {
        let Language { timeout, max_timeout, limits: usual, .. } =
            into.get("python").cloned().unwrap_or_default();
        let new = Language { timeout, max_timeout, limits: usual, ..Language::default() };
        let (language, section) = (into.entry(name.into()).or_insert(new), value.section(LANGUAGE));
        let text = |node: Node<'_>| node.text("text").map(String::from);
        let file = |name: &str| check_name("a file's name", name).map(|()| name.to_owned());
        set(&mut language.file, section.get("file").parse("a file's name", file));
        let command = Vec::from_iter(section.get("command").items().into_iter().filter_map(text));
        if matches!(&command[..], [only] if only.contains(' ')) {
            section
                .get("command")
                .add_problem("write a list of words, such as [perl, /workspace/code.pl]");
        }
        set(&mut language.command, Some(command).filter(|it| !it.is_empty()));
        for (name, _, value) in section.get("env").entries("variables, each with its value") {
            language.env.insert(name.into(), text(value).unwrap_or_default());
        }
        language.image = text(section.get("image"));
        set(&mut language.is_agent, section.get("agent").flag());
        set(&mut language.timeout, duration(section.get("timeout")));
        set(&mut language.max_timeout, duration(section.get("max_timeout")));
        language.max_timeout = language.max_timeout.max(language.timeout);
        limits(section.get("limits"), &mut language.limits);
        if language.command.is_empty() || language.file.is_empty() && !language.is_agent {
            key.add_problem("a language needs a \"command\" and a \"file\"");
        }
    }
}

fn patterns(node: Node<'_>, into: &mut BTreeMap<String, Pattern>) {
    for (name, key, value) in node.entries("patterns by name") {
        if !value.is_mapping() {
            value.choice(&[("off", ()), ("false", ())]);
            if into.remove(name).is_none() {
                key.add_problem("there is no such pattern to turn off");
            }
            continue;
        }
        let (section, old) = (value.section(&["regex", "block"]), into.get(name));
        let whole =
            |text| Regex::new(&format!(r"(?-u:\b{{start-half}})(?:{text})(?-u:\b{{end-half}})"));
        let regex = section.get("regex").parse("a regular expression", whole);
        let blocks = section.get("block").flag().unwrap_or(old.is_some_and(|it| it.blocks));
        match regex.or(old.map(|it| it.regex.clone())) {
            Some(regex) => drop(into.insert(name.into(), Pattern { regex, blocks })),
            None => key.add_problem("a pattern needs a \"regex\""),
        }
    }
}

fn limits(node: Node<'_>, into: &mut Limits) {
    let section = node.section(&["cpu_shares", "memory_mb", "pids_limit", "disk_mb"]);
    for (name, value, range) in into.fields() {
        set(value, number(section.get(name), *range.start()..=*POSITIVE.end()));
    }
}

fn tls(node: Node<'_>, folder: &Path) -> Option<Tls> {
    let section = node.section(&["certificate", "key"]);
    let files = path(section.get("certificate"), folder).zip(path(section.get("key"), folder));
    if files.is_none() && !node.is_null() {
        node.add_problem("TLS needs a \"certificate\" and a \"key\"");
    }
    files.map(|(certificate, key)| Tls { certificate, key })
}

fn set<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}

fn number<T: TryFrom<u64>>(node: Node<'_>, range: RangeInclusive<u64>) -> Option<T> {
    node.parse("a number", |text| {
        let number = text.parse().ok().filter(|it| range.contains(it));
        let advice = || format!("write a whole number from {} to {}", range.start(), range.end());
        number.and_then(|it| T::try_from(it).ok()).ok_or_else(advice)
    })
}

fn duration(node: Node<'_>) -> Option<Duration> {
    node.parse("a duration", |text| {
        let duration = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
        let duration = duration.map(|it| it.unsigned_abs().min(MAX_DURATION));
        duration.ok_or("write a duration in hours, minutes or seconds, such as 90s or 48h")
    })
}

fn address(node: Node<'_>) -> Option<SocketAddr> {
    let advice = "write an address and a port, such as 127.0.0.1:8080";
    node.parse("an address", |text| text.parse().map_err(|_| advice))
}

fn path(node: Node<'_>, folder: &Path) -> Option<PathBuf> {
    node.parse("a path", |text| match text.starts_with('~') {
        true => Err("write the home folder's path in place of ~"),
        false => Ok(folder.join(text)),
    })
}

fn digest(key: &str) -> Result<String, String> {
    match key.strip_prefix("sha256:") {
        Some(hex) if hex.len() == 64 && hex.bytes().all(|it| it.is_ascii_hexdigit()) => {
            Ok(hex.to_lowercase())
        }
        Some(_) => Err("a SHA-256 has 64 hexadecimal digits".into()),
        None if key.len() >= MIN_KEY_LENGTH => Ok(format!("{:x}", Sha256::digest(key))),
        None => Err(format!(
            "a key needs {MIN_KEY_LENGTH} characters; make one with: openssl rand -hex 16"
        )),
    }
}

fn origin(text: &str) -> Result<String, &'static str> {
    let origin = url::Url::parse(text).map(|url| url.origin()).ok().filter(url::Origin::is_tuple);
    origin.map(|it| it.ascii_serialization()).ok_or("write an origin such as http://localhost:3000")
}

fn database(url: &str, folder: &Path) -> Result<String, &'static str> {
    match url.split_once(':') {
        Some(("sqlite", path)) => {
            Ok(format!("sqlite:{}", folder.join(path.strip_prefix("//").unwrap_or(path)).display()))
        }
        Some(("postgres" | "postgresql", _)) => Ok(url.into()),
        _ => Err("write sqlite:PATH or postgres://USER@HOST/DATABASE"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Settings, String> {
        Settings::read(Some(("/etc/s.yaml".as_ref(), text))).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_changes_only_what_it_names() {
        let text = "\u{feff}sessions: {storage: here, limits: {memory_mb: 64}}\r\n\
            languages: {go: {timeout: 5m}, ruby: {file: a.rb, command: [ruby]}}\r\n\
            code_patterns: {ptrace_attempt: off, crypto_miner: {block: yes}}\r\n";
        let Settings { sessions, executions, .. } = read(text).unwrap();
        assert_eq!(sessions.storage, Some("/etc/here".into()));
        assert_eq!((sessions.limits.memory_mb, sessions.limits.disk_mb), (64, 1024));
        let [go, ruby] = ["go", "ruby"].map(|name| &executions.languages[name]);
        assert_eq!((go.max_timeout.as_secs(), &*go.file), (300, "code.go"));
        assert_eq!((ruby.timeout.as_secs(), ruby.limits.memory_mb), (10, 256));
        assert!(!executions.code_patterns.contains_key("ptrace_attempt"));
        assert!(executions.code_patterns["crypto_miner"].blocks);
    }

    #[test]
    fn a_fault_is_named_with_its_place_and_no_key_is_shown() {
        for (text, expected) in [
            ("session: {}", "sessions"),
            ("grpc: 50051", "an address and a port"),
            ("keys: {ci: hunter2}", "16 characters"),
            ("keys: {ci: }", "a key of its own"),
            ("keys: {../a: hunter2hunter2hunter2}", "letters"),
            ("keys: {a: hunter2hunter2hunter2, b: hunter2hunter2hunter2}", "a key of its own"),
            ("tls: {key: a}", "certificate"),
            ("origins: ['*']", "an origin"),
            ("history: {url: 'mysql://hunter2'}", "postgres://"),
            ("sessions: {idle_timeout: 30}", "a duration"),
            ("languages: {a: {file: ../a, command: a}}", "letters"),
            ("languages: {a: {file: a, command: perl a}}", "a list of words"),
            ("code_patterns: {a: {regex: '('}}", "regex"),
            ("code_patterns: {nothing: off}", "no such pattern"),
        ] {
            let error = read(text).err().unwrap();
            assert!(error.starts_with("/etc/s.yaml:1:") && error.contains(expected), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
