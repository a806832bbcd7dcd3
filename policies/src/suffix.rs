//! Who can hold the names below a suffix, by the public suffix list.

use crate::DomainName;

const RESERVED_TLDS: [&str; 6] = ["test", "example", "invalid", "internal", "local", "localhost"];

/// The list has only children of these, such as `s3.amazonaws.com`, or omits them, but a wildcard
/// on one covers customers' names all the same.
const HOSTING_PARENTS: [&str; 4] =
    ["amazonaws.com", "core.windows.net", "windows.net", "azure.com"];

/// Who holds the names below a suffix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holders {
    /// The owner of the suffix.
    Owner,
    /// The customers of a hosting service, as below `github.io`.
    Customers,
    /// The public, as below `com` or `co.uk`.
    Public,
}

pub(crate) fn holders(name: &DomainName) -> Holders {
    // Asking about a child also finds entries of the form `*.name`.
    let child = format!("_.{name}");
    let listed = psl::suffix(child.as_bytes())
        .filter(|suffix| suffix.as_bytes().len() >= name.as_str().len())
        .and_then(|suffix| suffix.typ());
    match listed {
        Some(psl::Type::Icann) => Holders::Public,
        Some(psl::Type::Private) => Holders::Customers,
        // The list has this country's second-level suffixes but not the country itself.
        None if name.as_str() == "za" => Holders::Public,
        None if HOSTING_PARENTS.contains(&name.as_str()) => Holders::Customers,
        None => Holders::Owner,
    }
}

pub(crate) fn has_known_tld(name: &DomainName) -> bool {
    RESERVED_TLDS.contains(&name.last_label())
        || psl::suffix(name.as_str().as_bytes()).is_some_and(|suffix| suffix.is_known())
}
