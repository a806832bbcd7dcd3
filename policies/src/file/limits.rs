//! Bounds on what a policy file can cost to read.

/// The size of the largest policy file.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// The most rules and presets that one file can list.
pub const MAX_RULES: usize = 10_000;

/// The most mappings visited. Aliases can repeat one, so the file's size does not bound this.
pub(super) const MAX_MAPPINGS: usize = 64;

/// The YAML scanner spends time on every open bracket for every token.
const MAX_OPEN_BRACKETS: usize = 256;

/// Refuses what must not reach the YAML library, giving the byte offset and the message.
pub(super) fn check(text: &str) -> Result<(), (usize, String)> {
    if text.len() > MAX_FILE_BYTES {
        return Err((0, "the file is larger than 1 MiB".into()));
    }
    if let Some((offset, c)) =
        text.char_indices().find(|(_, c)| c.is_control() && !c.is_whitespace())
    {
        return Err((
            offset,
            format!("the file holds the control character {c:?}; save it as plain UTF-8 text"),
        ));
    }
    // The library copies a directive's prefix into each node that uses it.
    let starts_line = |before: &str| {
        before.is_empty() || before.ends_with(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'])
    };
    if let Some((offset, _)) =
        text.match_indices("%TAG").find(|(offset, _)| starts_line(&text[..*offset]))
    {
        return Err((offset, "%TAG directives are not supported; remove this line".into()));
    }
    check_brackets(text)
}

/// Bounds the nesting from above without parsing. A closing bracket after a quote, comment or tag
/// may be mere text, so the brackets open at that point are counted as never closing.
fn check_brackets(text: &str) -> Result<(), (usize, String)> {
    let (mut open, mut stuck) = (0, 0);
    for (offset, byte) in text.bytes().enumerate() {
        match byte {
            b'[' | b'{' => open += 1,
            b']' | b'}' if open > stuck => open -= 1,
            b'"' | b'\'' | b'#' | b'!' => stuck = open,
            _ => {}
        }
        if open > MAX_OPEN_BRACKETS {
            return Err((
                offset,
                format!(
                    "more than {MAX_OPEN_BRACKETS} brackets are nested or hold quoted text; write lists and mappings with indentation"
                ),
            ));
        }
    }
    Ok(())
}
