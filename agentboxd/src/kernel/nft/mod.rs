//! The second wall: the table `inet agentbox`. Its rules are fixed, and sandboxes are elements of
//! its sets, which cost a thousandth of what rules would.

mod dump;
mod element;
mod names;
mod ranges;
mod refusals;
mod rules;
mod scope;
mod table;
mod transaction;

pub use refusals::{Refusal, Refusals};
pub use rules::{Support, delete_table, install_rules, probe};
pub use scope::Scope;
pub use table::{Ranges, Table};
