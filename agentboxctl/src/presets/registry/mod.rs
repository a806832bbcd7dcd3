//! The presets that follow the user's package managers.
//!
//! The package manager says, offline, which indexes it would use. Each index is then asked from
//! the host where its downloads are.

mod apt;
mod cargo;
mod hosts;
mod image;
mod index;
mod npm;
mod place;
mod pypi;
mod token;

use std::path::Path;

use agentbox_policies::Preset;
use anyhow::{Result, anyhow, bail};
use hosts::Hosts;
pub use image::Image;
pub use place::Place;

use crate::{interfaces, terminal::say};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Registry {
    Npm,
    Pypi,
    Cargo,
    Apt,
}

pub struct Discovery {
    pub preset: Preset,
    /// The tool's settings for a sandbox, if the host's differ from its defaults.
    pub mirror: Option<String>,
    /// Warnings about hosts that were left out for a reason that retrying would not change.
    pub notes: Vec<String>,
    outages: Vec<String>,
}

impl Discovery {
    /// Fails if an index did not answer, so that hosts may be missing.
    pub fn ensure_complete(&self) -> Result<()> {
        if self.outages.is_empty() { Ok(()) } else { Err(anyhow!(self.outages.join("; "))) }
    }
}

impl Registry {
    pub const ALL: [Self; 4] = [Self::Npm, Self::Pypi, Self::Cargo, Self::Apt];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|registry| registry.name().eq_ignore_ascii_case(name))
    }

    pub fn is_named_in(self, presets: &[String]) -> bool {
        let mut names = presets.iter().filter_map(|name| name.split(':').next());
        names.any(|name| name.eq_ignore_ascii_case(self.name()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pypi => "pypi",
            Self::Cargo => "cargo",
            Self::Apt => "apt",
        }
    }

    pub fn tool(self) -> &'static str {
        if matches!(self, Self::Pypi) { "pip" } else { self.name() }
    }

    /// Takes the hosts from the first place where the tool names any. `file` is where the user
    /// could list them instead, which the error suggests.
    pub(super) async fn discover(self, places: &[Place<'_>], file: &Path) -> Result<Discovery> {
        let (name, tool) = (self.name(), self.tool());
        let mut failures = String::new();
        for place in places {
            match self.ask(place).await {
                Ok(found) => {
                    found.notes.iter().for_each(|note| say(format_args!("warning: {note}")));
                    return Ok(found);
                }
                Err(error) => failures += &format!("\n  {tool} {place}: {error:#}"),
            }
        }
        bail!(
            "found no registry for the preset {name}{failures}\n\
             Ask an image with `agentboxctl presets refresh {name} --image IMAGE`, or list the \
             index and its download host in {}:\n  network:\n    allow: [index.example.com, \
             downloads.example.com]",
            file.display()
        )
    }

    pub(super) async fn ask(self, place: &Place<'_>) -> Result<Discovery> {
        let on_host = matches!(place, Place::Host { .. });
        let mut hosts = Hosts::new(on_host, interfaces::addresses()?);
        let mirror = match self {
            Self::Npm => npm::discover(place, &mut hosts).await?,
            Self::Pypi => pypi::discover(place, &mut hosts).await?,
            Self::Cargo => cargo::discover(place, &mut hosts).await?,
            Self::Apt => apt::discover(place, &mut hosts).await.map(|()| None)?,
        };
        let Hosts { rules, mut notes, outages, .. } = hosts;
        if rules.is_empty() {
            bail!(
                "it names no server{}",
                String::from_iter(notes.iter().map(|n| format!("; {n}")))
            );
        }
        let preset = Preset {
            name: self.name().into(),
            aliases: Vec::new(),
            description: format!("The registry of {} {place}", self.tool()),
            allow: rules,
        };
        // An image brings its own settings.
        let mut mirror = mirror.filter(|_| on_host);
        if mirror.take_if(|settings| token::is_in_a_path(settings)).is_some() {
            notes.push(format!(
                "sandboxes are not told of your {} mirror, since its URL seems to hold a token; to \
                 give it to them anyway, mount that tool's settings file",
                self.tool()
            ));
        }
        Ok(Discovery { preset, mirror, notes, outages })
    }
}
