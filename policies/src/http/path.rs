//! Normalises a URL's path. The normal form is both checked and forwarded, so the server cannot
//! see a different path from the one that was allowed.

use std::fmt::Write;

use percent_encoding::percent_decode;

/// How many layers of percent-encoding are looked through. More are refused.
pub(super) const MAX_LAYERS: usize = 3;

/// Decodes what needs no encoding, and resolves `.`, `..` and doubled slashes. The error is a
/// clause that can follow "the path".
pub fn normalise_path(path: &str) -> Result<String, &'static str> {
    let (mut segments, mut is_folder) = (Vec::new(), false);
    for raw in path.split('/') {
        let segment = normalise_escapes(raw).ok_or("has a % that is no escape")?;
        is_folder = matches!(&*segment, "" | "." | "..");
        match &*segment {
            "" | "." => {}
            ".." => drop(segments.pop().ok_or("climbs above its root")?),
            _ if is_ambiguous(&segment) => return Err("could mean another one to the upstream"),
            _ => segments.push(segment),
        }
    }
    let end = if is_folder && !segments.is_empty() { "/" } else { "" };
    Ok(format!("/{}{end}", segments.join("/")))
}

/// Whether `path` is `prefix` or below it. Both are normal.
pub fn is_below(path: &str, prefix: &str) -> bool {
    let rest = path.strip_prefix(prefix.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn normalise_escapes(segment: &str) -> Option<String> {
    let (mut bytes, mut text) = (segment.bytes(), String::new());
    while let Some(first) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        let byte = if first == b'%' { (digit()? * 16 + digit()?) as u8 } else { first };
        let is_unreserved = byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
        if is_unreserved || first != b'%' && b"!$&'()*+,;=:@".contains(&byte) {
            text.push(byte.into());
        } else {
            write!(text, "%{byte:02X}").ok()?;
        }
    }
    Some(text)
}

/// Servers differ in how often they decode, and in whether `\` and `;` end a segment.
fn is_ambiguous(segment: &str) -> bool {
    let mut text = segment.to_owned();
    for _ in 0..=MAX_LAYERS {
        let Ok(decoded) = percent_decode(text.as_bytes()).decode_utf8() else { return true };
        if decoded == text {
            let climbs = text.split(['/', '\\', ';', '?', '#']).any(|part| part.trim() == "..");
            return climbs || text.contains(char::is_control);
        }
        text = decoded.into_owned();
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_comes_to_one_that_stays_as_it_is() {
        for (raw, normal) in [
            ("", "/"),
            ("//v1/./%6dessages", "/v1/messages"),
            ("/v1/messages/%2e%2E/files/", "/v1/files/"),
            ("/v1/a/..", "/v1/"),
            ("/projects/a%2fb/m:run", "/projects/a%2Fb/m:run"),
            ("/a\\b/é", "/a%5Cb/%C3%A9"),
        ] {
            assert_eq!(normalise_path(raw).as_deref(), Ok(normal));
            assert_eq!(normalise_path(normal).as_deref(), Ok(normal));
        }
    }

    #[test]
    fn what_a_server_might_read_as_climbing_is_refused() {
        let paths = "/.. /a/../.. /a/..%2fb /a/..%5Cb /a/..\\b /a/..;/b /a/%252e%252e/b /a/..%20/b \
            /a/%c0%ae%c0%ae/b /a%00 /a%0d%0a /a% /a%zz /a/%2525252e";
        paths.split_whitespace().for_each(|path| assert!(normalise_path(path).is_err(), "{path}"));
    }

    #[test]
    fn a_prefix_ends_at_a_slash() {
        assert!(is_below("/v1/a", "/v1/a") && is_below("/v1/a/b", "/v1/a/") && is_below("/x", "/"));
        assert!(!is_below("/v1/ab", "/v1/a") && !is_below("/v1/a%2Fb", "/v1/a"));
    }
}
