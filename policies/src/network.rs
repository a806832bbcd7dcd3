//! The `network:` section of a policy file.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Inbound, Rule};

/// What happens to traffic that the rules refuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// It is stopped and logged.
    #[default]
    Enforce,
    /// It is logged and let through.
    Audit,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Enforce => "enforce",
            Self::Audit => "audit",
        })
    }
}

/// A policy as its author wrote it. The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Names of presets, whose rules are allowed too.
    pub presets: Vec<String>,
    /// What is allowed.
    pub allow: Vec<Rule>,
    /// What is denied even if it is allowed.
    pub deny: Vec<Rule>,
    /// Who may connect in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inbound: Vec<Inbound>,
    /// Whether denials are enforced.
    pub mode: Mode,
}
