//! The keys and values of a policy file.
//!
//! Values are checked inside the visitors, because only errors raised there get a position. No
//! tree is built and ignored values are skipped, so aliases multiply nothing but counted items.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{
    reader::Reader,
    values::{List, Scalar},
};
use crate::{
    Mode, Network, Rule,
    wording::{quote, suggest},
};

const MERGE: &str = "<<";
const FILE_KEYS: &[&str] = &[
    "network",
    "agent",
    "env",
    "workspace",
    "mounts",
    "redact",
    "container",
    "resources",
    "native",
    "profiles",
    "credentials",
    "deny_all_else",
];
const NETWORK_KEYS: &[&str] = &["presets", "allow", "deny", "mode", "deny_all_else"];

pub(super) fn read<'de, D: Deserializer<'de>>(
    reader: &Reader,
    document: D,
) -> Result<Network, D::Error> {
    let file = Mapping { reader, keys: FILE_KEYS, merged: false }.deserialize(document)?;
    let section = file.network.unwrap_or_default();
    Ok(Network {
        presets: section.presets.unwrap_or_default(),
        allow: section.allow.unwrap_or_default(),
        deny: section.deny.unwrap_or_default(),
        mode: section.mode.unwrap_or_default(),
    })
}

/// The values of either level. A key that is present, even if null, hides a merged one.
#[derive(Default)]
struct Fields {
    network: Option<Box<Fields>>,
    presets: Option<Vec<String>>,
    allow: Option<Vec<Rule>>,
    deny: Option<Vec<Rule>>,
    mode: Option<Mode>,
}

impl Fields {
    fn or(self, merged: Self) -> Self {
        Self {
            network: self.network.or(merged.network),
            presets: self.presets.or(merged.presets),
            allow: self.allow.or(merged.allow),
            deny: self.deny.or(merged.deny),
            mode: self.mode.or(merged.mode),
        }
    }
}

/// The whole file or its `network:` section, told apart by `keys`.
#[derive(Clone, Copy)]
struct Mapping<'a> {
    reader: &'a Reader,
    keys: &'static [&'static str],
    /// Whether this is the value of a merge key, which may be a list of mappings.
    merged: bool,
}

impl Mapping<'_> {
    fn key(&self, text: &str, seen: &[&str]) -> Result<&'static str, String> {
        let Some(key) = self.keys.iter().chain(&[MERGE]).find(|key| **key == text) else {
            let advice = if NETWORK_KEYS.contains(&text) {
                "indent it under \"network:\"".into()
            } else if FILE_KEYS.contains(&text) {
                "it belongs at the top level".into()
            } else {
                suggest(text, self.keys)
            };
            return Err(format!("unknown key {}; {advice}", quote(text)));
        };
        if seen.contains(key) {
            return Err(format!("the key {key:?} appears twice; join the two"));
        }
        Ok(key)
    }

    fn misshapen<E: Error>(self) -> Result<Fields, E> {
        self.reader.fail(if self.keys == FILE_KEYS {
            "expected keys; write \"network:\" and below it, indented, \"allow:\" with a list of rules"
        } else {
            "\"network\" holds the keys presets, allow, deny and mode; write rules under \"allow:\""
        })
    }
}

impl<'de> DeserializeSeed<'de> for Mapping<'_> {
    type Value = Fields;

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<Fields, D::Error> {
        self.reader.count_mapping()?;
        node.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Mapping<'_> {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "keys such as {:?}", self.keys[0])
    }

    fn visit_none<E: Error>(self) -> Result<Fields, E> {
        Ok(Fields::default())
    }

    fn visit_unit<E: Error>(self) -> Result<Fields, E> {
        Ok(Fields::default())
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<Fields, E> {
        self.misshapen()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Fields, A::Error> {
        if !self.merged {
            return self.misshapen();
        }
        let mut fields = Fields::default();
        while let Some(next) = list.next_element_seed(Self { merged: false, ..self })? {
            fields = fields.or(next);
        }
        Ok(fields)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
        let reader = self.reader;
        let (mut own, mut merged) = (Fields::default(), Fields::default());
        let mut seen = Vec::new();
        while let Some(key) =
            map.next_key_seed(Scalar::new(reader, "a key", |text| self.key(text, &seen)))?
        {
            let Some(key) = key else {
                return self.misshapen();
            };
            seen.push(key);
            match key {
                MERGE => merged = map.next_value_seed(Self { merged: true, ..self })?,
                "network" => {
                    let section = Self { reader, keys: NETWORK_KEYS, merged: false };
                    own.network = Some(map.next_value_seed(section)?.into());
                }
                "presets" => {
                    own.presets =
                        Some(map.next_value_seed(List(Scalar::new(reader, PRESET, preset)))?)
                }
                "allow" => {
                    own.allow = Some(map.next_value_seed(List(Scalar::new(reader, RULE, rule)))?)
                }
                "deny" => {
                    own.deny = Some(map.next_value_seed(List(Scalar::new(reader, RULE, rule)))?)
                }
                "mode" => {
                    own.mode = Some(
                        map.next_value_seed(Scalar::new(reader, MODE, mode))?.unwrap_or_default(),
                    )
                }
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(own.or(merged))
    }
}

const PRESET: &str = "the name of a preset, such as github";
const MODE: &str = "enforce or audit";
const RULE: &str =
    "a rule such as example.com:22, with no space after the colon, and in quotes if it is IPv6";

fn preset(text: &str) -> Result<String, String> {
    Ok(text.into())
}

fn rule(text: &str) -> Result<Rule, String> {
    text.parse::<Rule>().map_err(|error| error.to_string())
}

fn mode(text: &str) -> Result<Mode, String> {
    match text.to_ascii_lowercase().as_str() {
        "enforce" => Ok(Mode::Enforce),
        "audit" => Ok(Mode::Audit),
        _ => Err(format!("unknown mode {}; {}", quote(text), suggest(text, &["enforce", "audit"]))),
    }
}
