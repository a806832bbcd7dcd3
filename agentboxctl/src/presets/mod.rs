//! The presets that a policy can name.

use agentbox_policies::{Network, Presets};
use anyhow::Result;

/// Every preset, without asking a package manager: enough to check names, as `validate` does.
pub fn known() -> Result<Presets> {
    Ok(Presets::builtin())
}

/// Replaces the presets by their rules. `image` is the sandbox's, if it has one.
pub async fn expand(network: &Network, _image: Option<&str>) -> Result<Network> {
    Ok(network.expand(&known()?)?)
}
