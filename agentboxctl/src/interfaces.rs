//! This machine's network interfaces.

use std::net::IpAddr;

use anyhow::{Context, Result};

pub fn addresses() -> Result<Vec<IpAddr>> {
    agentbox_api::host::addresses().context("cannot list this machine's addresses")
}
