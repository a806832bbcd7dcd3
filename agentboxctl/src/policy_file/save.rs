//! `--save`: changes a policy file on disk, all at once or not at all.

use std::{
    fs::{Metadata, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use agentbox_api::{Backend, SandboxId};
use agentbox_policies::{Format, Network, Presets, Rule};
use anyhow::{Context, Result, ensure};

use super::{
    lock::SaveLock,
    rewrite::{self, List},
};
use crate::{
    config::{self, Source},
    consent::{self, Agentfile},
    folders, history, policy_flags, presets, trust,
};

const UNKNOWN: &str = "you have no record of how this sandbox was started; name the file, as in \
    --save Agentfile, or for a labelled container --save /etc/agentbox/policies/NAME.yaml";

pub struct PolicyFile {
    path: PathBuf,
    text: String,
    /// `None` if the file is yet to be made.
    metadata: Option<Metadata>,
    /// Held from before the file is read until its new text is confirmed. The sandbox is changed
    /// in between, so that it and the file get their changes in the same order.
    _lock: SaveLock,
}

impl PolicyFile {
    /// Opens the named file, or else the one that the sandbox was started with, or else the Agentfile.
    /// Refuses a file that a sandbox may have written, since the saved file will be trusted.
    pub async fn open(named: Option<PathBuf>, sandbox: &SandboxId) -> Result<Self> {
        let run = history::find(sandbox.as_str()).map(|record| record.map(|it| it.run));
        let is_native = matches!(&run, Ok(Some(run)) if run.backend == Backend::Native);
        let path = match named {
            Some(path) => path,
            None => run?.context(UNKNOWN)?.policy_file.unwrap_or_else(config::default_file),
        };
        let lock = SaveLock::take(&folders::state()?).await?;
        if let Some(folder) = path.parent() {
            trust::resolve(folder)?;
        }
        let mut file = Self::open_with(path, trust::read, lock)?;
        // Otherwise the mere presence of an Agentfile would make the next run a container.
        if is_native && file.metadata.is_none() && consent::can_be_found(&file.path) {
            file.text = "native: true\n".into();
        }
        // Grants are carried over from 0.1.0 by the hash of the text, which is about to change.
        file.if_agentfile(|agentfile| agentfile.carry_over_upgrade())?;
        Ok(file)
    }

    /// Only what is saved is granted, since the rest of the file may be someone else's.
    pub fn grant(&self, saved: &Network) -> Result<()> {
        self.if_agentfile(|agentfile| agentfile.grant_saved(saved))
    }

    fn if_agentfile(&self, act: impl FnOnce(&Agentfile<'_>) -> Result<()>) -> Result<()> {
        if !consent::can_be_found(&self.path) {
            return Ok(());
        }
        let source = Source { path: self.path.clone(), text: self.text.clone() };
        act(&Agentfile::over_defaults(source, &presets::known()?)?)
    }

    fn open_with(path: PathBuf, read: fn(&Path) -> Result<String>, lock: SaveLock) -> Result<Self> {
        let metadata = path.symlink_metadata().ok();
        // The file often lies in the workspace, where the sandbox can put a link in its place.
        ensure!(
            metadata.as_ref().is_none_or(Metadata::is_file),
            "{} is a link or no ordinary file; give --save the file itself",
            path.display()
        );
        let text = if metadata.is_some() { read(&path)? } else { String::new() };
        let format = Format::of(&text);
        ensure!(
            matches!(format, Format::Agentbox | Format::List),
            "{} is {format}, which --save does not edit; give it another file",
            path.display()
        );
        policy_flags::parse(&text, &path)?;
        Ok(Self { path, text, metadata, _lock: lock })
    }

    pub fn add(&mut self, list: List, rule: &Rule) -> Result<()> {
        self.text =
            rewrite::add(&self.text, list, rule).with_context(|| self.advice(list.key()))?;
        Ok(())
    }

    pub fn remove(&mut self, list: List, rule: &Rule) -> Result<()> {
        self.text =
            rewrite::remove(&self.text, list, rule).with_context(|| self.advice(list.key()))?;
        Ok(())
    }

    pub fn add_preset(&mut self, name: &str) -> Result<()> {
        let is_its_name = names_of(name)?;
        if !self.network().presets.iter().any(|listed| is_its_name(listed)) {
            self.text =
                rewrite::add_preset(&self.text, name).with_context(|| self.advice("presets"))?;
        }
        Ok(())
    }

    /// False if the file did not have it.
    pub fn remove_preset(&mut self, name: &str) -> Result<bool> {
        let text = rewrite::remove_preset(&self.text, names_of(name)?)
            .with_context(|| self.advice("presets"))?;
        Ok(std::mem::replace(&mut self.text, text) != self.text)
    }

    fn advice(&self, key: &str) -> String {
        let path = self.path.display();
        let obstacle = match Format::of(&self.text) {
            Format::List if key != "allow" => {
                format!("{path} is a plain list, which has no {key:?}")
            }
            _ => format!("{key:?} in {path} is written in a way that --save cannot edit"),
        };
        format!("nothing was saved: {obstacle}; change it by hand")
    }

    pub fn lists(&self, allowed: &Rule) -> bool {
        self.network().allow.contains(allowed)
    }

    pub fn denies(&self, rule: &Rule) -> bool {
        self.network().deny.contains(rule)
    }

    pub fn presets_allow(&self, rule: &Rule) -> bool {
        let known = presets::known().unwrap_or_else(|_| Presets::builtin());
        let named = self.network().presets;
        named.iter().filter_map(|name| known.get(name)).any(|preset| preset.allow.contains(rule))
    }

    pub fn network(&self) -> Network {
        rewrite::read(&self.text).unwrap_or_default()
    }

    pub fn store(&self) -> Result<()> {
        let path = self.path.display();
        let written = trust::write(&self.path, &self.text, || Ok(self.replace()?));
        written.with_context(|| format!("nothing was saved in {path}"))?;
        let _ = writeln!(io::stdout(), "saved in {path}");
        Ok(())
    }

    fn replace(&self) -> io::Result<()> {
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        if let Some(old) = &self.metadata {
            // Only root can give a file away, and only root needs to.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(self.text.as_bytes())?;
        file.as_file().sync_all()?;
        // An editor, or another user's `--save`, does not take the lock.
        let version = |file: &Metadata| (file.ino(), file.ctime(), file.ctime_nsec());
        let current = self.path.symlink_metadata().ok();
        if current.as_ref().map(version) != self.metadata.as_ref().map(version) {
            return Err(io::Error::other(
                "another program has just changed it; add the rule by hand",
            ));
        }
        file.persist(&self.path)?;
        Ok(())
    }
}

/// Recognises a preset by its name or an alias.
fn names_of(preset: &str) -> Result<impl Fn(&str) -> bool> {
    let known = presets::known()?;
    Ok(move |name: &str| known.get(name).is_some_and(|it| it.name == preset))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;
    use crate::text_file;

    fn open(path: PathBuf) -> Result<PolicyFile> {
        PolicyFile::open_with(path, text_file::read, SaveLock(tempfile::tempfile()?))
    }

    #[test]
    fn a_file_is_made_if_missing_and_keeps_its_mode_if_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("Agentfile");
        let allow = |rule: &str| {
            let mut file = open(path.clone()).unwrap();
            file.add(List::Allow, &rule.parse().unwrap()).unwrap();
            file.replace().unwrap();
        };
        allow("a.test");
        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        allow("b.test");
        let expected = "network:\n  allow:\n    - a.test\n    - b.test\n";
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_change_by_another_program_is_not_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("Agentfile");
        let file = open(path.clone()).unwrap();
        fs::write(&path, "native: true\n").unwrap();
        assert!(file.replace().is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "native: true\n");
    }

    #[test]
    fn a_link_and_a_faulty_file_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let [empty, link, faulty] = ["empty", "link", "faulty"].map(|n| folder.path().join(n));
        fs::write(&empty, "").unwrap();
        symlink(&empty, &link).unwrap();
        fs::write(&faulty, "network: {alow: a.test}").unwrap();
        assert!(open(link).is_err() && open(faulty).is_err());
    }
}
