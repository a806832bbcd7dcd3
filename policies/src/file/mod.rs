//! Policy files. This is the only module that knows which YAML library reads them.

mod limits;
mod reader;
mod schema;
mod values;

use std::{collections::BTreeMap, fmt};

pub use limits::{MAX_FILE_BYTES, MAX_RULES};

use crate::Network;

/// A policy file that cannot be used. It prints as `origin:line:column: message`.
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
    let error =
        |(line, column), message| FileError { origin: origin.into(), line, column, message };
    let text = text.trim_start_matches('\u{feff}');
    limits::check(text).map_err(|(offset, message)| error(position(text, offset), message))?;

    // Text pasted from a web page has no-break spaces, which YAML would take for letters.
    let text = &text.replace('\u{a0}', " ");
    let reader = reader::Reader::default();
    schema::read(&reader, serde_yaml::Deserializer::from_str(text)).map_err(|cause| {
        let (line, column) = cause.location().map_or((1, 1), |at| (at.line(), at.column()));
        let message = reader.complaint().unwrap_or_else(|| {
            let cause =
                cause.to_string().replacen(&format!(" at line {line} column {column}"), "", 1);
            explain(&cause, text.lines().nth(line - 1).unwrap_or_default())
        });
        error((line, column), message)
    })
}

pub(crate) fn write(network: &Network) -> String {
    serde_yaml::to_string(&BTreeMap::from([("network", network)]))
        .expect("YAML can hold any list of strings")
}

fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..offset];
    let line = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() + 1, line.chars().count() + 1)
}

/// Puts the usual mistakes in the user's terms, and makes the library's other messages safe.
fn explain(cause: &str, line: &str) -> String {
    if cause.contains("while scanning an alias") {
        "YAML reads a leading star as an alias; put a wildcard in quotes, as in \"*.example.com\""
            .into()
    } else if cause.contains("more than one document") {
        "a policy file holds one YAML document; remove the \"---\" line that starts another".into()
    } else if line.starts_with("```") {
        "this is a Markdown code fence; remove the lines that start with ```".into()
    } else if line.trim_start_matches(' ').starts_with('\t') {
        "YAML does not allow tabs for indentation; use spaces".into()
    } else {
        let cause: String = cause.chars().filter(|c| !c.is_control()).take(200).collect();
        format!("invalid YAML: {cause}")
    }
}
