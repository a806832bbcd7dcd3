//! Tries gVisor, and finds out from inside which network it has.

use std::{
    fs,
    io::{self, Write},
};

use agentbox_api::gvisor::Network;
use agentbox_sandbox::Engine;
use anyhow::Result;

use super::{
    engine::run_container,
    finding::Finding::{self, Broken, Fine, Limited},
};
use crate::{folders::CALLER, oci::gvisor::TAP};

/// `None` if there is no engine, which has a finding of its own.
pub async fn check() -> Option<Finding> {
    let engine = match Engine::connect(&CALLER).await.ok()?.under_gvisor() {
        Ok(engine) => engine,
        Err(error) => return Some(Limited(format!("--runtime runsc cannot be used: {error:#}"))),
    };
    Some(match run_container(&engine, &["--runtime", "runsc"], "stack").await {
        Ok(stack) if stack == Network::Netstack.to_string().as_bytes() => {
            Fine("a sandbox ran under gVisor, on its own network stack (netstack)".into())
        }
        Ok(_) => Limited(
            "a sandbox ran under gVisor, but on the host's network stack (hostinet); for gVisor's \
             own, install a runsc from August 2024 or later and give the runtime no --gvisor-network"
                .into(),
        ),
        Err(error) => Broken(format!("no sandbox runs under gVisor: {error:#}")),
    })
}

/// What the trial runs inside.
pub fn print_stack() -> Result<()> {
    let has_tap = fs::read_to_string("/proc/net/dev")?.contains(TAP);
    Ok(write!(io::stdout(), "{}", if has_tap { Network::Netstack } else { Network::Hostinet })?)
}
