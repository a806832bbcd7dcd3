//! `agentboxctl reload`.

use anyhow::Result;

use crate::daemon;

pub async fn main() -> Result<()> {
    daemon::connect().await?.reload().await.map_err(daemon::explain)
}
