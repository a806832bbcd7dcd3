//! `agentboxctl validate`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use agentbox_policies::Format;
use anyhow::{Context, Result};

use crate::{
    config::{self, HostCheck, Source},
    consent::{self, Agentfile},
    credentials, policy_flags, presets,
    terminal::say,
    text_file,
};

const SCHEMA: &str = include_str!("../agentfile.schema.json");

#[derive(clap::Args)]
pub struct Args {
    /// The Agentfile or policy file to check [default: the Agentfile that `run` would use]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the JSON Schema of Agentfiles instead
    #[arg(long, conflicts_with = "config")]
    schema: bool,
}

pub fn main(args: Args) -> Result<()> {
    if args.schema {
        return Ok(io::stdout().write_all(SCHEMA.as_bytes())?);
    }
    let file = args.config.or_else(config::nearest).context(
        "there is no Agentfile here; write one with `agentboxctl init`, or name a file with -c",
    )?;
    let text = text_file::read(&file)?;
    let format = Format::of(&text);
    if format != Format::Agentbox && !consent::can_be_found(&file) {
        return policy_only(&file, &text, format);
    }
    let paths = config::defaults()?.into_iter();
    let sources = paths.map(|path| Ok(Source { text: text_file::read(&path)?, path }));
    let sources =
        sources.chain([Ok(Source { path: file.clone(), text })]).collect::<Result<Vec<_>>>()?;
    let presets = presets::known()?;
    let settings = config::merge(&sources, None, &presets, HostCheck::All)?;
    settings.network.allow.iter().for_each(policy_flags::warn);
    for rule in &settings.network.allow {
        rule.channels().for_each(|channel| say(format_args!("warning: {rule} {channel}")));
    }
    policy_flags::warn_if_overridden(&settings.network, &settings.network.expand(&presets)?)?;
    let wants = Agentfile::new(sources, &presets)?.wants()?.describe(&file);
    Ok(writeln!(io::stdout(), "{wants}{} is valid", file.display())?)
}

fn policy_only(file: &Path, text: &str, format: Format) -> Result<()> {
    let network = policy_flags::parse(text, file)?;
    policy_flags::warn_if_overridden(&network, &network.expand(&presets::known()?)?)?;
    credentials::named_by_policy(text, file)?;
    for rule in &network.allow {
        policy_flags::warn(rule);
        rule.channels().for_each(|channel| say(format_args!("warning: {rule} {channel}")));
    }
    Ok(writeln!(io::stdout(), "{} is valid, as {format}; use it with --policy", file.display())?)
}
