//! What the visitors of one file share.

use std::cell::Cell;

use serde::de::Error;

use super::limits::{MAX_MAPPINGS, MAX_RULES};

/// The work done so far, and the first fault found.
#[derive(Default)]
pub(super) struct Reader {
    items: Cell<usize>,
    mappings: Cell<usize>,
    complaint: Cell<Option<String>>,
}

impl Reader {
    /// Stops the read. The message is kept aside because the library would decorate it.
    pub fn fail<T, E: Error>(&self, message: impl Into<String>) -> Result<T, E> {
        self.complaint.set(Some(message.into()));
        Err(E::custom("invalid policy"))
    }

    /// The message given to [`Reader::fail`]; `None` if it was the library that stopped.
    pub fn complaint(&self) -> Option<String> {
        self.complaint.take()
    }

    pub fn count_item<E: Error>(&self) -> Result<(), E> {
        if self.items.replace(self.items.get() + 1) >= MAX_RULES {
            return self.fail(format!(
                "the file has more than {MAX_RULES} rules; use wildcards or address ranges"
            ));
        }
        Ok(())
    }

    pub fn count_mapping<E: Error>(&self) -> Result<(), E> {
        if self.mappings.replace(self.mappings.get() + 1) >= MAX_MAPPINGS {
            return self.fail(format!("the file merges more than {MAX_MAPPINGS} mappings"));
        }
        Ok(())
    }
}
