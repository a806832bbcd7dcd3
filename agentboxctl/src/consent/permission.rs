//! One thing that an Agentfile wants of the host, in the words in which the user is asked.

use std::{fmt, net::IpAddr, path::Path};

use agentbox_policies::{Rule, Target};

use crate::{
    credentials::{CredentialConfig, Source},
    host_path,
    terminal::printable,
};

#[derive(Clone)]
pub struct Permission {
    pub kind: Kind,
    /// What is stored once it is granted. Unlike the wording, it must not change between releases.
    pub key: String,
    /// The key of a permission that includes this one.
    pub included_in: Option<String>,
    /// The rest of a sentence that starts "It asks to".
    text: String,
}

/// In the order in which they are listed. The most dangerous come last, beside the question, where a
/// long list cannot push them out of sight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Needs consent only in a run that carries something of the user's.
    PublicHost,
    /// Needs consent only if the user redacts anything.
    Subfolder,
    Network,
    Guard,
    Variable,
    Path,
    Key,
    Command,
}

impl Permission {
    fn new(kind: Kind, key: String, text: impl fmt::Display) -> Self {
        Self { kind, key, included_in: None, text: text.to_string() }
    }

    /// `setting` is its place in the file.
    pub fn guard(setting: &str, text: &str) -> Self {
        Self::new(Kind::Guard, format!("set {setting}"), format_args!("{text} ({setting})"))
    }

    /// `own` are this machine's addresses.
    pub fn rule(rule: &Rule, own: &[IpAddr]) -> Self {
        let (kind, remark) = match rule.target() {
            _ if rule.is_public(own) => (Kind::PublicHost, ""),
            Target::Host => (Kind::Network, ", a service on this machine"),
            Target::Network(_) => (Kind::Network, ", which is private or broad"),
            _ if rule.is_unchecked() => (Kind::Network, ", and every other site at its address"),
            _ => (Kind::Network, ", a name on your own network"),
        };
        Self::new(kind, Self::key_of(rule), format_args!("reach {rule}{remark}"))
    }

    pub fn key_of(rule: &Rule) -> String {
        format!("allow {rule}")
    }

    pub fn preset(name: &str, is_shipped: bool) -> Self {
        let (kind, whose) =
            if is_shipped { (Kind::PublicHost, "the") } else { (Kind::Network, "your") };
        Self::new(kind, format!("preset {name}"), format_args!("reach {whose} preset {name}"))
    }

    pub fn subfolder(path: &Path) -> Self {
        let text =
            format!("work in {}, where any redact globs of yours then start", path.display());
        Self::new(Kind::Subfolder, format!("workspace {path:?}"), text)
    }

    pub fn variables(pattern: &str) -> Self {
        let text = match pattern {
            "*" => "get all your environment variables".into(),
            _ if pattern.contains(['*', '?', '[']) => format!("get your variables {pattern}"),
            _ => format!("get your variable {pattern}"),
        };
        Self::new(Kind::Variable, format!("pass {pattern}"), text)
    }

    /// `path` is free of links.
    pub fn path(path: &Path, is_writable: bool) -> Self {
        let (shown, write) = (path.display(), format!("write {path:?}"));
        if is_writable {
            return Self::new(Kind::Path, write, format_args!("read and change {shown}"));
        }
        let read = Self::new(Kind::Path, format!("read {path:?}"), format_args!("read {shown}"));
        Self { included_in: Some(write), ..read }
    }

    /// Both the key and its limits count, so that a later version of the file cannot lift those.
    pub fn credential(credential: &CredentialConfig) -> Self {
        let (source, route, header) = credential.parts();
        let (kind, identity, action) = match source {
            Source::Variable(names) => {
                let action = format!("send your variable {}", names.join(" or "));
                (Kind::Key, format!("env {names:?}"), action)
            }
            Source::File(path) => {
                let real = path.canonicalize().unwrap_or_else(|_| path.clone());
                (Kind::Key, format!("file {real:?}"), format!("send your file {}", real.display()))
            }
            Source::Systemd(name) => (
                Kind::Key,
                format!("systemd {name:?}"),
                format!("send the systemd credential {name}"),
            ),
            Source::Command { words, folder } => {
                // The same words name another program in another file's folder.
                let (mut words, is_line) =
                    (words.clone(), words.len() == 1 && words[0].contains(char::is_whitespace));
                if !is_line && words[0].contains('/') {
                    let program = host_path::expand(&words[0], folder).unwrap_or_default();
                    words[0] = program.to_string_lossy().into();
                }
                let action = format!("run {words:?} on this host, as you, and send what it prints");
                (Kind::Command, format!("command {words:?}"), action)
            }
        };
        let whole = format!("key {identity} to {route} as {header}");
        let limits = credential.limits_in_words();
        let text = format!("{action} to {route} (header {}{limits})", header.name());
        let protocol = if credential.limits.is_git { " for git" } else { "" };
        let limited = Self::new(kind, format!("{whole}{protocol}{limits}"), text);
        Self { included_in: Some(format!("{whole}{protocol}")), ..limited }
    }

    #[must_use]
    pub fn in_profile(self, name: &str) -> Self {
        Self { text: format!("{}, with --profile {name}", self.text), ..self }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.text))
    }
}
