//! A container's image, which is pulled or built when it is first needed.

use std::io::{self, Write};

use agentbox_policies::{Network, Rule};
use agentbox_sandbox::{
    Engine, Error, Image, Workload,
    image::{self, BuildPolicy, Progress, Recipe},
};
use anyhow::Result;
use tokio::sync::OnceCell;

use crate::{
    daemon,
    folders::CALLER,
    options::{ContainerOptions, ImageScope, Runtime},
    presets, summary,
    terminal::say,
};

pub struct PlannedContainer {
    pub options: ContainerOptions,
    /// The run's own rules, with its presets not yet expanded, since that may need the image.
    network: Network,
    public_only: Vec<Rule>,
    image: OnceCell<(Engine, Image)>,
}

impl PlannedContainer {
    pub fn new(options: ContainerOptions, network: Network, public_only: Vec<Rule>) -> Self {
        Self { options, network, public_only, image: OnceCell::new() }
    }

    pub async fn image(&self, workload: &Workload) -> Result<(Engine, Image)> {
        self.image.get_or_try_init(|| self.fetch(workload)).await.cloned()
    }

    async fn fetch(&self, workload: &Workload) -> Result<(Engine, Image)> {
        let (engine, options) = (Engine::connect(&CALLER).await?, &self.options);
        let engine =
            if options.runtime == Some(Runtime::Runsc) { engine.under_gvisor()? } else { engine };
        let image = match (&options.image, &options.build_script) {
            (Some(name), None) => image::find(&engine, name, &report).await?,
            (base, script) => {
                let is_shared = options.image_scope == Some(ImageScope::Shared);
                let recipe = Recipe {
                    base: base.as_deref(),
                    script: script.as_deref().unwrap_or_default(),
                    scope: (!is_shared).then_some(&workload.workspace),
                    rebuild: options.rebuild,
                };
                let cancel = |error| Error::Cancelled(format!("{error:#}"));
                let policy = || async { self.build_policy(workload).await.map_err(cancel) };
                image::build(&engine, recipe, policy, &report).await?
            }
        };
        Ok((engine, image))
    }

    /// A build also reaches the user's registries.
    async fn build_policy(&self, workload: &Workload) -> Result<BuildPolicy> {
        Ok(BuildPolicy {
            network: presets::with_registries(&self.network, workload).await?,
            public_only: self.public_only.clone(),
            daemon: daemon::connect_or_start().await?,
        })
    }
}

fn report(progress: Progress<'_>) {
    match progress {
        Progress::Pulling(name) => say(format_args!("pulling the image {name}")),
        Progress::Building(tag) => say(format_args!("building the image {tag}")),
        Progress::Output(text) => drop(io::stderr().write_all(text.as_bytes())),
        Progress::Ended { sandbox, mode, succeeded } => {
            if !summary::print(sandbox, mode).is_empty() && !succeeded {
                say(
                    "a build reaches public addresses, your registries and what the policy allows; \
                     list any other host under `network.allow`",
                );
            }
        }
    }
}
