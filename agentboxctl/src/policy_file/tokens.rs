//! A rough reading of YAML that keeps the place of each word.

use std::ops::Range;

use agentbox_policies::Rule;

/// A word, a quoted string, a request rule on one line or a bracket, outside comments.
pub struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
    /// Its line, without the line's end.
    pub line: Range<usize>,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn span(&self) -> Range<usize> {
        self.start..self.end()
    }

    pub fn column(&self) -> usize {
        self.start - self.line.start
    }

    pub fn indent(&self) -> String {
        " ".repeat(self.column())
    }
}

pub fn tokens(text: &str) -> Vec<Token<'_>> {
    const PUNCTUATION: [char; 5] = ['[', ']', '{', '}', ','];
    let mut tokens = Vec::new();
    let mut offset = text.len() - text.trim_start_matches('\u{feff}').len();
    for whole in text[offset..].split_inclusive(['\n', '\r']) {
        let content = whole.trim_end_matches(['\r', '\n']);
        let line = offset..offset + content.len();
        offset += whole.len();
        let mut rest = content.trim_start();
        while let Some(first) = rest.chars().next().filter(|&first| first != '#') {
            let length = match first {
                '"' | '\'' => rest[1..].find(first).map(|close| close + 2),
                '{' => request_rule(rest).map(str::len).or(Some(1)),
                _ if PUNCTUATION.contains(&first) => Some(1),
                _ => rest.find(|c: char| c.is_whitespace() || PUNCTUATION.contains(&c)),
            };
            let (text, after) = rest.split_at(length.unwrap_or(rest.len()));
            tokens.push(Token { text, start: line.end - rest.len(), line: line.clone() });
            rest = after.trim_start();
        }
    }
    tokens
}

/// The request rule that the text starts with.
fn request_rule(text: &str) -> Option<&str> {
    Some(&text[..=text.find('}')?]).filter(|mapping| mapping.parse::<Rule>().is_ok())
}
