//! The user's own preset files.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use agentbox_policies::{Preset, Presets, yaml};
use anyhow::{Context, Result, bail, ensure};

use super::registry::{Discovery, Registry};
use crate::{folders, terminal::say, text_file, trust};

const GENERATED: &str =
    "# `agentboxctl presets refresh` replaces this file, unless you remove this line.";

/// `None` for a user without a home.
pub struct Folder(Option<PathBuf>);

impl Folder {
    pub fn locate() -> Self {
        Self(folders::config().ok().map(|folder| folder.join("presets")))
    }

    /// Where a file of this name belongs.
    pub fn path(&self, file: &str) -> PathBuf {
        self.0.as_deref().unwrap_or(Path::new("~/.config/agentbox/presets")).join(file)
    }

    /// Where a registry's preset is stored if it has no file yet.
    pub fn default_file(&self, registry: Registry) -> PathBuf {
        self.path(&format!("{}.yaml", registry.name()))
    }

    /// The file of the preset with this name.
    pub fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        Ok(self.files()?.into_iter().find(|(found, _)| found == name).map(|(_, path)| path))
    }

    /// A file may replace one of `shipped` under any of its names.
    pub fn read(&self, shipped: &Presets) -> Result<Vec<Preset>> {
        let files = self.files()?;
        refuse_duplicates(files.iter().map(|(name, path)| {
            (shipped.get(name).map_or(name.clone(), |it| it.name.clone()), path)
        }))?;
        let read = |(name, path): (String, PathBuf)| {
            // No sandbox can write to our own folder, but one may to where a link in it leads.
            let is_linked = path.ancestors().take(2).any(Path::is_symlink);
            let text = if is_linked { trust::read(&path) } else { text_file::read(&path) }?;
            Ok(Preset::from_yaml(&name, &text, &path.to_string_lossy())?)
        };
        files.into_iter().map(read).collect()
    }

    /// Each preset's name and file.
    fn files(&self) -> Result<Vec<(String, PathBuf)>> {
        let Some(folder) = &self.0 else { return Ok(Vec::new()) };
        let unreadable = || format!("cannot read your presets in {}", folder.display());
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.with_context(unreadable)?,
        };
        let mut files = Vec::new();
        for entry in entries {
            let entry = entry.with_context(unreadable)?;
            let file = entry.file_name().to_string_lossy().to_lowercase();
            let name = file.strip_suffix(".yaml").or(file.strip_suffix(".yml"));
            // Editors keep locks and drafts under hidden names.
            if let Some(name) = name.filter(|_| !file.starts_with('.')) {
                files.push((name.to_owned(), entry.path()));
            }
        }
        files.sort();
        refuse_duplicates(files.iter().map(|(name, path)| (name.clone(), path)))?;
        Ok(files)
    }

    /// The registry's file, if replacing it would lose the user's work.
    pub fn handwritten(&self, registry: Registry) -> Result<Option<PathBuf>> {
        let Some(path) = self.find(registry.name())? else { return Ok(None) };
        let generated = text_file::read(&path)?.lines().any(|line| line.trim() == GENERATED);
        Ok((!generated).then_some(path))
    }

    /// The settings that point the registry's tool at the user's mirror.
    pub fn mirror(&self, registry: Registry) -> Option<PathBuf> {
        let path = Some(self.0.as_ref()?.join(mirror_file(registry))).filter(|it| it.is_file())?;
        // It gets mounted, so a sandbox's link here would choose what the next one sees.
        trust::resolve(&path).map_err(|error| say(format_args!("warning: {error:#}"))).ok()
    }

    pub fn store(&self, registry: Registry, found: &Discovery) -> Result<()> {
        ensure!(self.0.is_some(), "there is no configuration folder; set HOME or XDG_CONFIG_HOME");
        let mirror = self.path(&mirror_file(registry));
        match &found.mirror {
            Some(settings) => replace(&mirror, settings)?,
            None if mirror.exists() => fs::remove_file(&mirror)
                .with_context(|| format!("cannot remove {}", mirror.display()))?,
            None => {}
        }
        let path = self.find(registry.name())?.unwrap_or_else(|| self.default_file(registry));
        let notes: String = found.notes.iter().map(|note| yaml::comment(note)).collect();
        let (description, rules) =
            (yaml::comment(&found.preset.description), found.preset.rules_as_yaml());
        replace(&path, &format!("{description}{GENERATED}\n{notes}{rules}"))
    }
}

fn refuse_duplicates<'a>(files: impl Iterator<Item = (String, &'a PathBuf)>) -> Result<()> {
    let mut seen = BTreeMap::new();
    for (name, other) in files {
        if let Some(one) = seen.insert(name.clone(), other) {
            bail!("{one:?} and {other:?} are both the preset {name:?}; remove one");
        }
    }
    Ok(())
}

fn mirror_file(registry: Registry) -> String {
    format!("{}.mirror", registry.name())
}

fn replace(path: &Path, text: &str) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| folders::replace_file(path, text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_files_for_one_preset_are_refused_under_any_of_its_names() {
        let read = |files: [&str; 2]| {
            let folder = tempfile::tempdir().unwrap();
            for file in files {
                fs::write(folder.path().join(file), "network: {allow: a.test}").unwrap();
            }
            Folder(Some(folder.path().into())).read(&Presets::builtin())
        };
        for files in [["anthropic.yaml", "Claude.yaml"], ["ours.yaml", "ours.yml"]] {
            let error = read(files).unwrap_err().to_string();
            assert!(files.iter().all(|file| error.contains(file)), "{error}");
        }
        assert_eq!(read(["claude.yaml", "codex.yaml"]).unwrap().len(), 2);
    }
}
