//! The command line.

use agentbox_ebpf::MAX_SANDBOXES;
use clap::{Parser, value_parser};

/// The daemon of agentbox, an egress firewall for AI-agent sandboxes.
///
/// Runs in the foreground, as root. Sandboxes stay confined while it is stopped.
#[derive(Clone, Copy, Debug, Parser)]
#[command(version)]
pub struct Options {
    /// The least time that a learned address lasts, whatever its TTL
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = value_parser!(u32).range(1..))]
    pub retention: u32,

    /// How many pairs of name and address a sandbox keeps; the least recently answered go first
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = value_parser!(u16).range(1..))]
    pub max_addresses: u16,

    /// How many sandboxes each user other than root may have at once
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=i64::from(MAX_SANDBOXES)))]
    pub max_sandboxes: u32,
}
