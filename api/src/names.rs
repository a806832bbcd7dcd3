//! The two ways to refer to a sandbox. Both are safe in a path, a unit name and a terminal.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use zbus::Type;

/// Text that is not a valid [`SandboxId`] or [`SandboxName`].
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a sandbox {expected}")]
pub struct InvalidName {
    text: String,
    expected: &'static str,
}

macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $expected:literal, $is_valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Type)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(String);

        impl $name {
            /// The text itself.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                if $is_valid(&text) {
                    Ok(Self(text))
                } else {
                    Err(InvalidName { text, expected: $expected })
                }
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                text.to_owned().try_into()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> String {
                value.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

checked_string!(
    /// Identifies one run, for good: twelve hexadecimal digits.
    SandboxId,
    "id: an id is twelve hexadecimal digits",
    is_id
);

checked_string!(
    /// What people call a sandbox. Unique among one user's running sandboxes.
    SandboxName,
    "name: use up to 63 letters, digits, '-' and '_', starting with a letter or digit",
    is_name
);

impl From<[u8; 6]> for SandboxId {
    fn from(bytes: [u8; 6]) -> Self {
        Self(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

fn is_id(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_leave_a_folder_or_pass_for_a_flag_are_refused() {
        for text in ["", "..", "a/b", "-f", "a.b", "a b", "a\n", &"a".repeat(64)] {
            assert!(text.parse::<SandboxName>().is_err(), "{text:?}");
        }
        assert!("calm-otter_2".parse::<SandboxName>().is_ok());
    }

    #[test]
    fn an_id_made_of_bytes_reads_back() {
        let id = SandboxId::from([0, 1, 2, 0xab, 0xcd, 0xff]);
        assert_eq!("000102abcdff".parse::<SandboxId>().unwrap(), id);
    }
}
