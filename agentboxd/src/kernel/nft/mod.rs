//! The second wall: the table `inet agentbox`. Its rules are fixed, and sandboxes are elements of
//! its sets, which cost a thousandth of what rules would.

mod element;
mod ranges;
mod refusals;
mod rules;
mod table;

pub use refusals::{Refusal, Refusals};
pub use rules::install_rules;
pub use table::{Ranges, Table};

const TABLE: &str = "agentbox";
/// The nflog group that refused packets go to.
const LOG_GROUP: u16 = 0xab0;
