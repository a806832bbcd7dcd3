//! The real key and its stand-in. Neither type can be printed.

use std::{io, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use hyper::header::HeaderValue;
use memchr::memmem;
use rustix::rand::{GetRandomFlags, getrandom};
use subtle::ConstantTimeEq;

use crate::{credential::Header, error::Error};

/// A shorter key is not searched for, since it would match other text by chance.
const MIN_PATTERN_BYTES: usize = 8;
/// Some agents ask once whether to use a key, and remember the answer by its last 20 characters.
/// A fixed suffix keeps them from asking on every run.
pub const STAND_IN_END: &str = "-agentbox-stand-in-key";

pub struct Key {
    /// For the upstream's header.
    pub value: HeaderValue,
    /// The key as it is, and as the header encodes it.
    forms: Vec<Vec<u8>>,
}

impl Key {
    pub fn new(text: &[u8], header: &Header) -> Result<Self, Error> {
        let text = text.trim_ascii();
        if text.is_empty() {
            return Err(Error::EmptyKey);
        } else if !text.iter().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(Error::InvalidKey);
        }
        let text = String::from_utf8_lossy(text);
        let mut forms = vec![text.as_bytes().to_vec()];
        let mut value = HeaderValue::try_from(match header {
            Header::Template(_, template) => template.replace("{key}", &text),
            Header::Basic(_, user) => {
                let encoded = STANDARD.encode(format!("{user}:{text}"));
                forms.push(encoded.trim_end_matches('=').into());
                format!("Basic {encoded}")
            }
        })
        .map_err(|_| Error::InvalidKey)?;
        value.set_sensitive(true);
        Ok(Self { value, forms })
    }

    /// For a header whose value is a scheme, such as `Bearer `, and then the key.
    pub fn after(&self, scheme: &[u8]) -> Option<HeaderValue> {
        let mut value = HeaderValue::from_bytes(&[scheme, &self.forms[0]].concat()).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    pub fn is_in(&self, text: &[u8]) -> bool {
        self.forms.iter().any(|form| match form.len() {
            ..MIN_PATTERN_BYTES => text == form || self.value == text,
            _ => memmem::find(text, form).is_some(),
        })
    }

    /// The byte strings to mask in a response body.
    pub fn patterns(keys: &[&Self]) -> Arc<[Vec<u8>]> {
        let forms = keys.iter().flat_map(|key| &key.forms);
        forms.filter(|form| form.len() >= MIN_PATTERN_BYTES).cloned().collect()
    }
}

/// The random token that the sandbox sends in place of the key.
pub struct StandIn(String);

impl StandIn {
    pub fn random() -> Result<Self, Error> {
        let mut bytes = [0; 24];
        // A read of up to 256 bytes is never short.
        getrandom(&mut bytes, GetRandomFlags::empty())
            .map_err(|errno| Error::Random(io::Error::from(errno)))?;
        Ok(Self(String::from_iter(bytes.map(|byte| format!("{byte:02x}"))) + STAND_IN_END))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether a header's value holds it, as it is or in basic authentication.
    pub fn is_in(&self, value: &[u8]) -> bool {
        let decoded = value.strip_prefix(b"Basic ").and_then(|rest| STANDARD.decode(rest).ok());
        let value = decoded.as_deref().unwrap_or(value);
        // Only the public ending is searched for, so that timing reveals nothing of the rest.
        let end = memmem::find(value, STAND_IN_END.as_bytes()).map(|at| at + STAND_IN_END.len());
        let found = end.and_then(|end| value.get(end.checked_sub(self.0.len())?..end));
        found.is_some_and(|found| found.ct_eq(self.0.as_bytes()).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_is_known_in_each_scheme_and_no_other_is() {
        let (own, other) = (StandIn::random().unwrap(), StandIn::random().unwrap());
        let basic = format!("Basic {}", STANDARD.encode(format!("me:{}", own.0)));
        for value in [own.0.clone(), format!("Bearer {}", own.0), basic] {
            assert!(own.is_in(value.as_bytes()) && !other.is_in(value.as_bytes()));
        }
        assert!(!own.is_in(b"") && !own.is_in(&own.0.as_bytes()[1..]));
    }

    #[test]
    fn a_key_is_one_line_and_is_known_in_its_encoded_form() {
        let header = Header::basic("me").unwrap();
        let key = Key::new(b"made-up-key\r\n", &header).unwrap();
        assert!(key.is_in(key.value.as_bytes()) && key.is_in(b"a made-up-key."));
        assert!(Key::new(b"made-up\nX: y", &header).is_err() && Key::new(b"\n", &header).is_err());
    }
}
