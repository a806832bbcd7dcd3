//! A policy in any of the formats that `--policy` takes.

use std::fmt;

use crate::{Document, FileError, Network, Secret, agent_sandbox, list, sandbox_runtime};

/// How a policy file is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// With `network:`, as an Agentfile is.
    Agentbox,
    /// One rule to allow on each line.
    List,
    /// With `services:` and `domains:`.
    AgentSandbox,
    /// With `network.allowedDomains` and `network.deniedDomains`.
    SandboxRuntime,
}

impl Format {
    /// Goes by the content. Text that is no other format counts as ours.
    pub fn of(text: &str) -> Self {
        if list::is_list(text) {
            return Self::List;
        }
        match Document::parse(text, "") {
            Ok(file) if sandbox_runtime::section(file.root()).is_some() => Self::SandboxRuntime,
            Ok(file) if agent_sandbox::is_used_by(file.root()) => Self::AgentSandbox,
            _ => Self::Agentbox,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Agentbox => "a policy file",
            Self::List => "a plain list of hosts",
            Self::AgentSandbox => "a policy of mattolson/agent-sandbox",
            Self::SandboxRuntime => "a settings file of sandbox-runtime",
        })
    }
}

impl Network {
    /// Reads a file in any [`Format`]. The warnings say where the policy differs from what the file
    /// means to the program that it was written for.
    pub fn import(text: &str, origin: &str) -> Result<(Self, Vec<String>), FileError> {
        match Format::of(text) {
            Format::List => Ok((list::read(text, origin)?, Vec::new())),
            Format::SandboxRuntime => Document::read(text, origin, |root| {
                let section = sandbox_runtime::section(root);
                section.map(|section| sandbox_runtime::read(root, section)).unwrap_or_default()
            }),
            Format::Agentbox | Format::AgentSandbox => {
                Ok((Self::from_yaml(text, origin)?, Vec::new()))
            }
        }
    }
}

impl Secret {
    /// The secrets that a policy file names. Only [`Format::AgentSandbox`] can name any.
    pub fn import(text: &str, origin: &str) -> Result<Vec<Self>, FileError> {
        if Format::of(text) != Format::AgentSandbox {
            return Ok(Vec::new());
        }
        Document::read(text, origin, |root| agent_sandbox::read(root).unwrap_or_default().1)
    }
}
