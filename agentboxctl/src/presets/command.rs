//! `agentboxctl presets`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use agentbox_policies::{Preset, yaml};
use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    folder::Folder,
    known,
    registry::{Image, Place, Registry},
};
use crate::terminal::{printable, say};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the presets (the default)
    List,
    /// Print a preset as a policy file
    Show {
        /// Its name or an alias
        name: String,
    },
    /// Ask the package managers again which registries they use
    Refresh {
        /// Which to refresh [default: those that have been used]
        #[arg(value_name = "NAME", ignore_case = true)]
        registries: Vec<Registry>,
        /// Ask the package managers of this image in place of the host's
        #[arg(long)]
        image: Option<String>,
    },
}

pub async fn main(Args { action, json }: Args) -> Result<()> {
    let folder = Folder::locate();
    match action.unwrap_or(Action::List) {
        Action::List => list(&folder, json),
        Action::Show { name } => show(&folder, &name, json).await,
        Action::Refresh { registries, image } => {
            refresh(&folder, registries, image.as_deref(), json).await
        }
    }
}

fn list(folder: &Folder, json: bool) -> Result<()> {
    let presets = known()?;
    if json {
        return print_json(folder, presets.iter());
    }
    let label = |preset: &Preset| match preset.aliases.join(", ") {
        aliases if aliases.is_empty() => printable(&preset.name).into_owned(),
        aliases => format!("{} ({aliases})", preset.name),
    };
    let width = presets.iter().map(|preset| label(preset).len()).max().unwrap_or_default();
    let mut out = io::stdout().lock();
    writeln!(out, "{:width$}  {:8}  DESCRIPTION", "NAME", "FROM")?;
    for preset in presets.iter() {
        let (label, source) = (label(preset), source(folder, preset)?);
        writeln!(out, "{label:width$}  {source:8}  {}", one_line(&preset.description))?;
    }
    Ok(writeln!(out, "\nAdd your own as {}", folder.path("NAME.yaml").display())?)
}

async fn show(folder: &Folder, name: &str, json: bool) -> Result<()> {
    let (mut known, whole) = (known()?, name.split(':').next().unwrap_or_default());
    let registry = Registry::from_name(whole);
    if let Some(registry) = registry
        && file(folder, &*known.require(whole)?)?.is_none()
    {
        known.insert(super::discover(registry, folder, &Place::all(None, None)).await?);
    }
    let preset = known.require(name)?;
    let mut out = io::stdout();
    if json {
        return Ok(writeln!(out, "{}", describe(folder, &preset)?)?);
    }
    let mut text = yaml::comment(&preset.description);
    if let Some(path) = file(folder, &preset)? {
        text += &yaml::comment(&format!("Kept in {}", path.display()));
    }
    if let Some(path) = registry.and_then(|registry| folder.mirror(registry)) {
        text += &yaml::comment(&format!("Sandboxes get the settings in {}", path.display()));
    }
    Ok(write!(out, "{text}{}", preset.rules_as_yaml())?)
}

async fn refresh(
    folder: &Folder,
    mut registries: Vec<Registry>,
    image: Option<&str>,
    json: bool,
) -> Result<()> {
    if registries.is_empty() {
        for registry in Registry::ALL {
            if folder.find(registry.name())?.is_some() && folder.handwritten(registry)?.is_none() {
                registries.push(registry);
            }
        }
        if registries.is_empty() {
            say("no registry has been looked up yet; name one: npm, pypi, cargo or apt");
        }
    }
    let places = Place::all(image.map(Image::Named), None);
    let (mut fresh, mut failed) = (Vec::new(), Vec::new());
    for registry in registries {
        match renew(folder, registry, &places[places.len() - 1..]).await {
            Ok(preset) => fresh.push(preset),
            Err(error) => {
                say(format_args!("{error:#}"));
                failed.push(registry.name());
            }
        }
    }
    if json {
        print_json(folder, fresh.iter())?;
    } else {
        for Preset { name, allow, .. } in fresh {
            let rules = Vec::from_iter(allow.iter().map(ToString::to_string));
            writeln!(io::stdout(), "{name}: {}", rules.join(" "))?;
        }
    }
    ensure!(failed.is_empty(), "left unchanged: {}", failed.join(", "));
    Ok(())
}

async fn renew(folder: &Folder, registry: Registry, places: &[Place<'_>]) -> Result<Preset> {
    if let Some(path) = folder.handwritten(registry)? {
        bail!("{} is your own; move it away to follow {}", path.display(), registry.tool());
    }
    let found = registry.discover(places, &folder.default_file(registry)).await?;
    found.ensure_complete()?;
    folder.store(registry, &found)?;
    Ok(found.preset)
}

fn print_json<'a>(folder: &Folder, presets: impl Iterator<Item = &'a Preset>) -> Result<()> {
    let all: Result<Value> = presets.map(|preset| describe(folder, preset)).collect();
    Ok(writeln!(io::stdout(), "{}", all?)?)
}

fn describe(folder: &Folder, preset: &Preset) -> Result<Value> {
    Ok(json!({
        "name": preset.name,
        "aliases": preset.aliases,
        "description": preset.description,
        "source": source(folder, preset)?,
        "file": file(folder, preset)?.as_deref().map(|path| path.to_string_lossy()),
        "allow": preset.allow,
    }))
}

fn file(folder: &Folder, preset: &Preset) -> Result<Option<PathBuf>> {
    let names = [&preset.name].into_iter().chain(&preset.aliases);
    names.filter_map(|name| folder.find(name).transpose()).next().transpose()
}

fn source(folder: &Folder, preset: &Preset) -> Result<&'static str> {
    Ok(match Registry::from_name(&preset.name) {
        Some(registry) if folder.handwritten(registry)?.is_none() => "registry",
        _ if file(folder, preset)?.is_some() => "user",
        _ => "agentbox",
    })
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
