//! Strings and lists of strings, read leniently.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::reader::Reader;
use crate::{syntax::MAX_TEXT_BYTES, wording::quote};

/// A string, trimmed and parsed. Null and blank give `None`.
#[derive(Clone, Copy)]
pub(super) struct Scalar<'a, F> {
    reader: &'a Reader,
    expected: &'static str,
    parse: F,
}

impl<'a, T, F: Fn(&str) -> Result<T, String>> Scalar<'a, F> {
    pub fn new(reader: &'a Reader, expected: &'static str, parse: F) -> Self {
        Self { reader, expected, parse }
    }

    fn found<U, E: Error>(&self, what: impl fmt::Display) -> Result<U, E> {
        self.reader.fail(format!("found {what}; write {}", self.expected))
    }
}

impl<'de, T, F: Fn(&str) -> Result<T, String>> DeserializeSeed<'de> for Scalar<'_, F> {
    type Value = Option<T>;

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<Option<T>, D::Error> {
        node.deserialize_any(self)
    }
}

impl<'de, T, F: Fn(&str) -> Result<T, String>> Visitor<'de> for Scalar<'_, F> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_unit<E: Error>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Option<T>, E> {
        if text.len() > MAX_TEXT_BYTES {
            return self.found(format_args!("the overlong text {}", quote(text)));
        }
        match text.trim() {
            "" => Ok(None),
            text => (self.parse)(text).map(Some).or_else(|message| self.reader.fail(message)),
        }
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Option<T>, E> {
        self.found(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Option<T>, E> {
        self.found(format_args!("the number {value}"))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Option<T>, E> {
        self.found(format_args!("the number {value:?}"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> Result<Option<T>, A::Error> {
        self.found("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, _: A) -> Result<Option<T>, A::Error> {
        self.found("a mapping")
    }
}

/// A list of strings, a lone string or null. Blank items are dropped.
pub(super) struct List<'a, F>(pub Scalar<'a, F>);

impl<'de, T, F: Copy + Fn(&str) -> Result<T, String>> DeserializeSeed<'de> for List<'_, F> {
    type Value = Vec<T>;

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<Vec<T>, D::Error> {
        node.deserialize_any(self)
    }
}

impl<'de, T, F: Copy + Fn(&str) -> Result<T, String>> Visitor<'de> for List<'_, F> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of strings")
    }

    fn visit_unit<E: Error>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
        self.0.reader.count_item()?;
        self.0.visit_str(text).map(Vec::from_iter)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self.0)? {
            self.0.reader.count_item()?;
            items.extend(item);
        }
        Ok(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, _: A) -> Result<Vec<T>, A::Error> {
        self.0.reader.fail("found a mapping; write a list, with \"- \" before each item")
    }
}
