//! The presets that a policy can name: the shipped ones, the user's, and those of registries.

pub mod command;
mod folder;
pub mod mirror;
mod registry;

use agentbox_policies::{Network, Preset, Presets};
use agentbox_sandbox::Workload;
use anyhow::Result;
use folder::Folder;
use futures_util::future::join_all;
pub use registry::Image;
use registry::{Place, Registry};

use crate::terminal::say;

/// Every preset, without asking a package manager: enough to check names, as `validate` does.
/// That of a registry is empty until it has been used.
pub fn known() -> Result<Presets> {
    let mut presets = Presets::builtin();
    for registry in Registry::ALL {
        presets.insert(Preset {
            name: registry.name().into(),
            aliases: Vec::new(),
            description: format!(
                "Your registry, which {} is asked for on first use",
                registry.tool()
            ),
            allow: Vec::new(),
        });
    }
    Folder::locate().read(&presets)?.into_iter().for_each(|preset| presets.insert(preset));
    Ok(presets)
}

/// Replaces the presets by their rules. The image and the workload are the sandbox's, if known.
pub async fn expand(
    network: &Network,
    image: Option<Image<'_>>,
    workload: Option<&Workload>,
) -> Result<Network> {
    if network.presets.is_empty() {
        return Ok(network.expand(&Presets::default())?);
    }
    let mut presets = known()?;
    // Fail on a misspelt name before the slow discovery of registries.
    network.expand(&presets)?;
    let folder = Folder::locate();
    let places = Place::all(image, workload);
    for registry in Registry::ALL {
        if registry.is_named_in(&network.presets) && folder.find(registry.name())?.is_none() {
            presets.insert(discover(registry, &folder, &places).await?);
        }
    }
    Ok(network.expand(&presets)?)
}

/// The policy of an image build: `network`, and all the user's registries, which may be private.
/// Only the host is asked for those, since the image is yet to be built, and nothing is kept.
pub async fn with_registries(network: &Network, workload: &Workload) -> Result<Network> {
    let (mut presets, folder) = (known()?, Folder::locate());
    let (host, mut unknown) = (Place::all(None, Some(workload)).remove(0), Vec::new());
    for registry in Registry::ALL {
        if folder.find(registry.name())?.is_none() {
            unknown.push(registry.ask(&host));
        }
    }
    // A tool that is missing has no registry to allow.
    join_all(unknown).await.into_iter().flatten().for_each(|found| presets.insert(found.preset));
    let mut network = Network { inbound: Vec::new(), ..network.clone() };
    network.presets.extend(Registry::ALL.map(|registry| registry.name().to_owned()));
    Ok(network.expand(&presets)?)
}

/// Finds a registry's hosts, and keeps them unless an outage may have hidden some.
async fn discover(registry: Registry, folder: &Folder, places: &[Place<'_>]) -> Result<Preset> {
    let found = registry.discover(places, &folder.default_file(registry)).await?;
    let kept = found.ensure_complete().and_then(|()| folder.store(registry, &found));
    if let Err(error) = kept {
        say(format_args!(
            "warning: {error:#}; the preset {} may lack hosts, so it is not saved",
            registry.name()
        ));
    }
    Ok(found.preset)
}
