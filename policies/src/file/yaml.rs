//! Text to a table of values with positions. Only this module knows the YAML library.

use std::collections::HashMap;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError};

use super::limits::{self, MAX_DEPTH, MAX_WORK};

/// A line and a column, from 1.
pub(super) type Place = (usize, usize);

/// Values name each other by their index in the table, so an alias copies nothing.
pub(super) enum Value {
    Null,
    Text {
        text: String,
        quoted: bool,
    },
    List(Vec<usize>),
    /// Keys and values in turn.
    Mapping(Vec<usize>),
}

/// The index of the null that stands for whatever is absent. The root follows it.
pub(super) const ABSENT: usize = 0;

pub(super) fn parse(text: &str) -> Result<Vec<(Place, Value)>, (Place, String)> {
    let text = text.trim_start_matches('\u{feff}');
    limits::check(text).map_err(|(offset, message)| (position(text, offset), message))?;
    // Text pasted from a web page has no-break spaces, which YAML would take for letters.
    let mut text = text.replace('\u{a0}', " ").replace("\r\n", "\n").replace('\r', "\n");
    if text.starts_with("```") {
        return Err(((1, 1), FENCE.into()));
    }

    // Most YAML readers let the lines between brackets start in any column, and this one does not.
    // So such lines are pushed right, for as long as that stays cheap.
    let (mut pushed, mut first) = (HashMap::new(), None);
    for _ in 0..(MAX_WORK / (text.len() + 1)).min(MAX_PUSHES) {
        let as_written = |(line, column): Place| {
            (line, column.saturating_sub(*pushed.get(&line).unwrap_or(&0)).max(1))
        };
        match build(&text) {
            Ok(table) => return Ok(table.into_iter().map(|(at, v)| (as_written(at), v)).collect()),
            Err((at, message)) if message == SHALLOW => {
                first = first.or(Some(at));
                let start = text.split_inclusive('\n').take(at.0 - 1).map(str::len).sum();
                text.insert(start, ' ');
                *pushed.entry(at.0).or_default() += 1;
            }
            Err(problem) if first.is_none() => return Err(problem),
            Err(_) => break,
        }
    }
    Err((first.unwrap_or((1, 1)), SHALLOW.into()))
}

fn build(text: &str) -> Result<Vec<(Place, Value)>, (Place, String)> {
    let mut table = vec![((1, 1), Value::Null)];
    let mut open: Vec<usize> = Vec::new();
    let mut anchors = HashMap::new();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| explain(&error, text))?;
        let (at, mut index) = (place(&span.start), table.len());
        let parent = open.last().copied();
        let new = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let quoted = style != ScalarStyle::Plain || tag.is_some();
                let is_null = !quoted && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let value =
                    if is_null { Value::Null } else { Value::Text { text: text.into(), quoted } };
                Some((value, anchor, tag))
            }
            Event::SequenceStart(anchor, tag) => Some((Value::List(Vec::new()), anchor, tag)),
            Event::MappingStart(anchor, tag) => Some((Value::Mapping(Vec::new()), anchor, tag)),
            Event::Alias(anchor) => {
                index = anchors.get(&anchor).copied().unwrap_or(ABSENT);
                None
            }
            Event::SequenceEnd | Event::MappingEnd => {
                open.pop();
                continue;
            }
            _ => continue,
        };
        if let Some((value, anchor, tag)) = new {
            if tag.is_some_and(|tag| !tag.is_yaml_core_schema()) {
                return Err((at, "YAML reads a leading ! as a tag; put the text in quotes".into()));
            }
            if parent.is_none() && index > ABSENT + 1 && !matches!(value, Value::Null) {
                return Err((at, SECOND_DOCUMENT.into()));
            }
            if matches!(value, Value::List(_) | Value::Mapping(_)) {
                open.push(index);
            }
            if open.len() > MAX_DEPTH {
                return Err((at, too_deep()));
            }
            anchors.insert(anchor, index);
            table.push((at, value));
        }
        if let Some((_, Value::List(items) | Value::Mapping(items))) = parent.map(|p| &mut table[p])
        {
            items.push(index);
        }
    }
    Ok(table)
}

const MAX_PUSHES: usize = 256;
const SHALLOW: &str = "invalid YAML: close the bracket that is open here, or indent this line more";
const FENCE: &str = "this is a Markdown code fence; remove the lines that start with ```";
const SECOND_DOCUMENT: &str =
    "the file must hold one YAML document; remove the \"---\" line that starts another";

fn too_deep() -> String {
    format!("more than {MAX_DEPTH} brackets or levels of indentation are nested")
}

fn place(marker: &Marker) -> Place {
    (marker.line().max(1), marker.col() + 1)
}

fn position(text: &str, offset: usize) -> Place {
    let before = &text[..offset];
    let line = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() + 1, line.chars().count() + 1)
}

/// Puts the usual mistakes in the user's terms, and makes the library's other messages safe.
fn explain(error: &ScanError, text: &str) -> (Place, String) {
    let (at, cause) = (place(error.marker()), error.info());
    let line = text.lines().nth(at.0 - 1).unwrap_or_default();
    let message = if cause.contains("anchor") {
        "YAML reads a leading star as an alias, and no such anchor is defined; put a wildcard in \
         quotes, as in \"*.example.com\""
            .into()
    } else if cause.contains("recursion limit") {
        too_deep()
    } else if line.starts_with("```") {
        FENCE.into()
    } else if line.trim_start_matches(' ').starts_with('\t') || cause.ends_with("a tab") {
        "YAML does not allow tabs for indentation; use spaces".into()
    } else if matches!(cause, "invalid indentation" | "invalid indentation in flow construct") {
        SHALLOW.into()
    } else if line.trim_start_matches([' ', '-']).starts_with('[') && line.contains("]:") {
        "YAML reads a leading bracket as a list; put an IPv6 rule in quotes".into()
    } else {
        let cause: String = cause.chars().filter(|c| !c.is_control()).take(200).collect();
        format!("invalid YAML: {cause}")
    };
    (at, message)
}
