//! Policy files, and the YAML reading that they share with Agentfiles.

mod limits;
mod node;
mod schema;
mod yaml;

use std::fmt;

pub use limits::{MAX_FILE_BYTES, MAX_RULES};
pub use node::{Document, Node, Section};
pub use schema::FILE_KEYS;

use crate::{Network, Rule};

/// A fault in a file. It prints as `origin:line:column: message`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError {
    /// The name of the file.
    pub origin: String,
    /// The line, from 1. A fault of the whole file is on line 1.
    pub line: usize,
    /// The column, from 1.
    pub column: usize,
    /// What is wrong, on one line.
    pub message: String,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.origin.chars() {
            if c.is_control() { write!(f, "{}", c.escape_debug())? } else { write!(f, "{c}")? }
        }
        write!(f, ":{}:{}: {}", self.line, self.column, self.message)
    }
}

impl std::error::Error for FileError {}

pub(crate) fn read(text: &str, origin: &str) -> Result<Network, FileError> {
    let document = Document::parse(text, origin)?;
    let root = document.root();
    let network = crate::services::read(root).unwrap_or_else(|| schema::file(root));
    document.problems().into_iter().next().map_or(Ok(network), Err)
}

pub(crate) fn write(network: &Network) -> String {
    let list = |key: &str, items: &[String]| {
        let lines: String = items.iter().map(|item| format!("\n  - {}", scalar(item))).collect();
        format!("  {key}:{}\n", if items.is_empty() { " []" } else { &lines })
    };
    let rules = |rules: &[Rule]| Vec::from_iter(rules.iter().map(Rule::to_string));
    format!(
        "network:\n{}{}{}  mode: {}\n",
        list("presets", &network.presets),
        list("allow", &rules(&network.allow)),
        list("deny", &rules(&network.deny)),
        network.mode
    )
}

/// Text as a YAML string, in quotes only if it needs them.
pub(crate) fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !text.ends_with(':')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/*".contains(c))
        && text.parse::<f64>().is_err()
        && !["null", "true", "false"].contains(&&*text.to_ascii_lowercase());
    if is_plain {
        text.into()
    } else if text.chars().all(|c| c.is_ascii_graphic() && c != '\'') {
        format!("'{text}'")
    } else {
        format!("\"{}\"", String::from_iter(text.chars().map(|c| format!("\\U{:08x}", c as u32))))
    }
}
