//! The administrator's `deny.yaml` and `ceiling.yaml`, which bind every sandbox.

use std::{fs, path::Path};

use agentbox_api::paths::CONFIG_DIR;
use agentbox_policies::{Mode, Network, Policy, Preset, Presets};
use anyhow::{Context, Result};

use crate::text_file;

/// All that the two files leave open, or `None` if there is neither.
pub fn read() -> Result<Option<Policy>> {
    let (deny, ceiling) = (network("deny.yaml")?, network("ceiling.yaml")?);
    Ok(match (deny, ceiling) {
        (deny, Some(mut ceiling)) => {
            ceiling.deny.extend(deny.unwrap_or_default().deny);
            Some(Policy::from(&ceiling))
        }
        (deny, None) => deny.map(|it| Policy::anything(it.deny, Mode::Enforce)),
    })
}

fn network(file: &str) -> Result<Option<Network>> {
    let path = Path::new(CONFIG_DIR).join(file);
    if !path.try_exists().with_context(|| format!("cannot read {}", path.display()))? {
        return Ok(None);
    }
    let network = Network::from_yaml(&text_file::read(&path)?, &path.to_string_lossy())?;
    Ok(Some(network.expand(&presets()?)?))
}

/// The administrator's files use the administrator's presets, and not the user's.
fn presets() -> Result<Presets> {
    let (mut presets, folder) = (Presets::builtin(), Path::new(CONFIG_DIR).join("presets"));
    if !folder.exists() {
        return Ok(presets);
    }
    for entry in
        fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))?
    {
        let (path, file) =
            entry.map(|it| (it.path(), it.file_name().to_string_lossy().into_owned()))?;
        if let Some(name) = file.strip_suffix(".yaml").filter(|name| !name.starts_with('.')) {
            presets.insert(Preset::from_yaml(
                name,
                &text_file::read(&path)?,
                &path.to_string_lossy(),
            )?);
        }
    }
    Ok(presets)
}
