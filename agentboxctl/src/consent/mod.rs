//! An Agentfile that was found, and not named, may have come with a cloned repository. It gets
//! nothing of the host's until the user has granted it.
//!
//! `compare` works out what a file wants as a list of `permission`s, and `granted` stores those
//! that the user agreed to.

mod compare;
mod granted;
mod permission;

use std::{
    collections::HashSet,
    fmt::Write as _,
    path::{Path, PathBuf},
};

use agentbox_policies::{Network, Presets, Rule, Target};
use anyhow::{Result, bail};
use compare::HostFacts;
use granted::Granted;
use permission::{Kind, Permission};

use crate::{
    config::{self, AGENTFILE, HostCheck, Settings, Source},
    interfaces, route,
    terminal::{ask, can_ask, printable, say},
    text_file, trust,
};

const SCREENFUL: usize = 20;
const PUBLIC_HOSTS: &str = "  Those are public hosts. You are asked to approve them only if your \
    own flags or defaults also share files, variables or keys, which it could send there.\n";

/// An Agentfile, over the user's defaults.
pub struct Agentfile<'a> {
    /// The weakest first, and so the Agentfile last.
    sources: Vec<Source>,
    host: HostFacts<'a>,
}

/// What the user's flags add to a run.
pub struct Flags<'a> {
    pub profile: Option<&'a str>,
    pub network: Network,
    /// Whether they give the sandbox variables or files of the host.
    pub carry_anything: bool,
    pub redact_anything: bool,
}

/// What one run wants and has not been granted.
#[derive(Default)]
pub struct Missing {
    permissions: Vec<Permission>,
    /// Whether the run must not go ahead without them.
    pub is_blocking: bool,
    /// The file's rules for exact names among them. They open no private address, since the file's
    /// author may also control the name's DNS.
    pub public_only: Vec<Rule>,
}

impl<'a> Agentfile<'a> {
    pub fn new(sources: Vec<Source>, presets: &'a Presets) -> Result<Self> {
        let file = sources.last().expect("an Agentfile is among the sources");
        let folder = route::of(&file.folder()?)?.end;
        Ok(Self {
            sources,
            host: HostFacts { presets, addresses: interfaces::addresses()?, folder },
        })
    }

    /// Reads the defaults, which are only compared with and so need no confirmation.
    pub fn over_defaults(file: Source, presets: &'a Presets) -> Result<Self> {
        let read = |path: PathBuf| anyhow::Ok(Source { text: text_file::read(&path)?, path });
        let defaults = config::defaults()?.map(read).transpose()?;
        Self::new(defaults.into_iter().chain([file]).collect(), presets)
    }

    /// All that it wants, with any profile.
    pub fn wants(&self) -> Result<Wants> {
        let (mut permissions, mut seen) = (Vec::new(), HashSet::new());
        let profiles = self.merge(&self.sources, None)?.profiles;
        for profile in [None].into_iter().chain(profiles.iter().map(|name| Some(name.as_str()))) {
            let with = self.merge(&self.sources, profile)?.settings;
            for permission in self.host.added(&self.without(profile)?, &with) {
                if seen.insert(permission.key.clone()) {
                    permissions.push(profile.into_iter().fold(permission, Permission::in_profile));
                }
            }
        }
        Ok(Wants(permissions))
    }

    pub fn grant(&self, wants: &Wants) -> Result<()> {
        Granted::add(&self.host.folder, wants.0.iter().map(|it| it.key.clone()))
    }

    /// Takes back all that its folder was granted.
    pub fn revoke(&self) -> Result<()> {
        self.carry_over_upgrade()?;
        Granted::forget(&self.host.folder)
    }

    /// What a run with these `settings` needs and has not been granted.
    pub fn missing(&self, settings: &Settings, flags: &Flags<'_>) -> Result<Missing> {
        let without = self.without(flags.profile)?;
        let mut permissions = self.host.added(&without, settings);
        if !permissions.is_empty() {
            let mut granted = Granted::load(&self.host.folder)?;
            granted.extend(self.host.reached(&flags.network));
            permissions.retain(|permission| !granted.covers(permission));
        }
        if permissions.is_empty() || self.was_used_before_upgrade()? {
            return Ok(Missing::default());
        }
        let keys = HashSet::<_>::from_iter(permissions.iter().map(|it| &it.key));
        let is_missing = |rule: &&Rule| {
            matches!(rule.target(), Target::Name(_)) && keys.contains(&Permission::key_of(rule))
        };
        let blocks = |permission: &Permission| match permission.kind {
            Kind::PublicHost => flags.carry_anything || compare::carries_anything(&without),
            Kind::Subfolder => flags.redact_anything || !without.redact.is_empty(),
            _ => true,
        };
        Ok(Missing {
            public_only: settings.network.allow.iter().filter(is_missing).cloned().collect(),
            is_blocking: permissions.iter().any(blocks),
            permissions,
        })
    }

    /// Asks on the terminal, or fails. Returns what is still missing, which a run can do without.
    pub fn require(&self, missing: Missing) -> Result<Missing> {
        if !missing.is_blocking {
            return Ok(missing);
        }
        let wants = Wants(missing.permissions);
        let list = wants.describe(&self.host.folder.join(AGENTFILE));
        if !can_ask() {
            bail!(
                "{list}nothing was run; to grant that once, add `-c {AGENTFILE}`, or for good: agentboxctl trust"
            );
        }
        say(list.trim_end());
        if !ask("Grant that, now and in later runs?")? {
            bail!("nothing was run; to run without the {AGENTFILE}, add --no-agentfile");
        }
        self.grant(&wants)?;
        Ok(Missing::default())
    }

    /// If it was in use before the upgrade, grants all that it wants now. That happens once, since
    /// the same text can come to want more, as when a link changes.
    pub fn carry_over_upgrade(&self) -> Result<()> {
        if self.was_used_before_upgrade()? {
            self.grant(&self.wants()?)?;
            trust::record_anew(&self.file().path, &self.file().text)?;
        }
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        &self.host.folder
    }

    fn was_used_before_upgrade(&self) -> Result<bool> {
        trust::was_used_before_upgrade(&self.file().path, &self.file().text)
    }

    fn file(&self) -> &Source {
        &self.sources[self.sources.len() - 1]
    }

    /// For rules and presets that the user has had saved in the file.
    pub fn grant_saved(&self, saved: &Network) -> Result<()> {
        Granted::add(&self.host.folder, self.host.reached(saved))
    }

    fn without(&self, profile: Option<&str>) -> Result<Settings> {
        Ok(self.merge(&self.sources[..self.sources.len() - 1], profile)?.settings)
    }

    fn merge(&self, sources: &[Source], profile: Option<&str>) -> Result<config::Merged> {
        config::merge_leniently(sources, profile, self.host.presets, HostCheck::None)
    }
}

impl Missing {
    pub fn permissions(&self) -> impl Iterator<Item = impl std::fmt::Display> {
        self.permissions.iter()
    }
}

/// A list of permissions for the user to read.
pub struct Wants(Vec<Permission>);

impl Wants {
    /// Whole lines; none if nothing is wanted.
    pub fn describe(&self, file: &Path) -> String {
        let mut sorted = Vec::from_iter(&self.0);
        sorted.sort_by_key(|permission| permission.kind);
        let (public, rest) =
            sorted.split_at(sorted.partition_point(|it| it.kind == Kind::PublicHost));
        let (file, mut text) = (printable(&file.to_string_lossy()).into_owned(), String::new());
        for (heading, permissions, note) in
            [("lets its sandbox", public, PUBLIC_HOSTS), ("asks to", rest, "")]
        {
            if !permissions.is_empty() {
                let _ = writeln!(text, "{file} {heading}:");
                text.extend(permissions.iter().map(|permission| format!("  - {permission}\n")));
                text.push_str(note);
            }
        }
        if sorted.len() > SCREENFUL {
            let _ = writeln!(text, "that is {} items; scroll up to read them all", sorted.len());
        }
        text
    }
}

/// Whether `run` could find a file of this name by itself.
pub fn can_be_found(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name == AGENTFILE)
}
