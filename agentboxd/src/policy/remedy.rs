//! What a sandbox is told to ask for, so that its policy is changed.

use agentbox_api::SandboxName;

#[derive(Clone)]
pub enum Remedy {
    /// A command of agentboxctl. A labelled container is root's, whoever started it, so needs `sudo`.
    Command { sandbox: SandboxName, sudo: bool },
    /// A change to a pod's SandboxPolicy, `NAMESPACE/NAME`, if it names one.
    Object(Option<String>),
    /// A change to what its holder made the policy from.
    Source(String),
}

impl Remedy {
    /// Completes "ask the user to".
    pub fn allow(&self, rule: &str) -> String {
        match self {
            Self::Command { sandbox, sudo } => {
                run(*sudo, format!("allow {sandbox} {}", quote(rule)))
            }
            Self::Object(Some(object)) => format!("allow {rule} in the SandboxPolicy {object}"),
            Self::Object(None) => format!("give this pod a SandboxPolicy that allows {rule}"),
            Self::Source(source) => format!("allow {rule} in {source}"),
        }
    }

    /// Likewise.
    pub fn edit(&self) -> String {
        match self {
            Self::Command { sandbox, sudo } => run(*sudo, format!("edit {sandbox}")),
            Self::Object(Some(object)) => format!("edit the SandboxPolicy {object}"),
            Self::Object(None) => "give this pod a SandboxPolicy".into(),
            Self::Source(source) => format!("change {source}"),
        }
    }
}

fn run(sudo: bool, command: String) -> String {
    format!("run: {}agentboxctl {command}", if sudo { "sudo " } else { "" })
}

fn quote(rule: &str) -> String {
    match rule {
        // Brackets and braces are patterns to the shell.
        _ if rule.starts_with(['[', '{']) => format!("'{rule}'"),
        // Without a dot, `allow` would take the name for that of a preset, if there is one.
        _ if !rule.contains(['.', ':']) => format!("{rule}."),
        _ => rule.into(),
    }
}
