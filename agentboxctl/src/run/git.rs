//! The files through which a repository makes git run programs. An earlier sandbox may have
//! written any of them.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::protect::{Kind, Protection};
use crate::{config::values, trust};

/// Git's own limit on nested includes.
const MAX_INCLUDES: usize = 10;

/// Covers the repositories at the workspace, above it and directly below it, with their submodules
/// and worktrees.
pub fn protect(protection: &mut Protection, workspace: &Path) -> Result<()> {
    let mut search = Search { protection, workspace, seen: HashSet::new(), pending: Vec::new() };
    let above = workspace.ancestors().skip(1).find(|folder| folder.join(".git").exists());
    let trees = subfolders(workspace).chain([workspace.into()]).chain(above.map(Into::into));
    trees.for_each(|tree| search.tree(&tree));
    while let Some((repository, tree)) = search.pending.pop() {
        if search.seen.insert(repository.clone()) {
            search.repository(&repository, tree)?;
        }
    }
    Ok(())
}

struct Search<'a> {
    protection: &'a mut Protection,
    workspace: &'a Path,
    seen: HashSet<PathBuf>,
    /// Git folders, each with its working tree if that is known.
    pending: Vec<(PathBuf, Option<PathBuf>)>,
}

/// The settings that point elsewhere.
#[derive(Default)]
struct Pointers {
    hooks: Vec<String>,
    tree: Option<String>,
    has_worktree_config: bool,
}

impl Search<'_> {
    fn tree(&mut self, tree: &Path) {
        let Some(mut git) = self.protection.follow(&tree.join(".git")) else { return };
        if git.is_file() {
            self.protection.add(&git, None);
            let text = text(&git);
            let target = text.strip_prefix("gitdir:").map(|target| tree.join(target.trim()));
            git = target.and_then(|target| self.protection.follow(&target)).unwrap_or(git);
        }
        if git.is_dir() {
            self.pending.push((git, Some(tree.into())));
        }
    }

    fn repository(&mut self, git: &Path, tree: Option<PathBuf>) -> Result<()> {
        // This file makes git take its hooks and settings from another folder.
        let redirect = git.join("commondir");
        let is_worktree = git.parent().is_some_and(|parent| parent.ends_with("worktrees"));
        let mut common = git.to_owned();
        if redirect.symlink_metadata().is_ok() {
            if !is_worktree && git.starts_with(self.workspace) {
                trust::read(&redirect)?;
            }
            let target = self.protection.add(&redirect, None).map(|file| text(&file));
            let target = self.protection.follow(&git.join(target.unwrap_or_default().trim()));
            common = target.unwrap_or(common);
            self.pending.push((common.clone(), None));
        } else {
            self.protection.forbid(redirect);
        }

        let mut pointers = Pointers::default();
        self.config(&common.join("config"), 0, &mut pointers);
        if pointers.has_worktree_config {
            self.config(&git.join("config.worktree"), 0, &mut pointers);
        }
        let tree = tree.or(pointers.tree.map(|tree| git.join(tree)));
        let back = self.protection.add(&git.join("gitdir"), None).map(|file| text(&file));
        let back = back.filter(|back| !back.is_empty()).map(|back| git.join(back.trim()));
        let tree = tree.or(back.as_deref().and_then(Path::parent).map(Into::into));

        self.hooks(&common.join("hooks"));
        if let Some(tree) = tree {
            for folder in pointers.hooks.iter().flat_map(|path| values::host_path(path, &tree)) {
                self.hooks(&folder);
            }
            self.tree(&tree);
        }
        if git.starts_with(self.workspace) {
            self.nested(git);
        }
        Ok(())
    }

    /// Finds the git folders of worktrees and submodules. A submodule's name may have slashes.
    fn nested(&mut self, git: &Path) {
        let real = ["modules", "worktrees"].map(|name| self.protection.follow(&git.join(name)));
        let real = real.into_iter().flatten().filter(|folder| self.protection.contains(folder));
        let mut folders = Vec::from_iter(real.flat_map(|folder| subfolders(&folder)));
        while let Some(folder) = folders.pop() {
            if ["HEAD", "config", "commondir"].iter().any(|name| folder.join(name).is_file()) {
                self.pending.push((folder, None));
            } else {
                folders.extend(subfolders(&folder));
            }
        }
    }

    fn hooks(&mut self, folder: &Path) {
        let folder = self.protection.add(folder, Some(Kind::Folder));
        let hooks = folder.into_iter().flat_map(fs::read_dir).flatten().flatten();
        for hook in hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink())) {
            self.protection.add(&hook.path(), None);
        }
    }

    /// Reads settings in the form that git itself writes, without running git on them.
    fn config(&mut self, named: &Path, depth: usize, pointers: &mut Pointers) {
        let Some(file) = self.protection.add(named, Some(Kind::File)) else { return };
        if depth > MAX_INCLUDES || depth > 0 && !self.seen.insert(file.clone()) {
            return;
        }
        let mut section = String::new();
        for line in text(&file).lines().map(str::trim) {
            if let Some(header) = line.strip_prefix('[') {
                section = header.split([' ', ']']).next().unwrap_or_default().to_ascii_lowercase();
            }
            let (key, value) = line.split_once('=').unwrap_or((line, "true"));
            let value = value.trim().trim_matches('"');
            match (&*section, &*key.trim().to_ascii_lowercase()) {
                ("core", "hookspath") => pointers.hooks.push(value.into()),
                ("core", "worktree") => pointers.tree = Some(value.into()),
                ("extensions", "worktreeconfig") => pointers.has_worktree_config = value != "false",
                ("include" | "includeif", "path") => {
                    if let Ok(path) = values::host_path(value, named.parent().unwrap_or(named)) {
                        self.config(&path, depth + 1, pointers);
                    }
                }
                _ => {}
            }
        }
    }
}

fn text(file: &Path) -> String {
    String::from_utf8_lossy(&trust::read_file(file).unwrap_or_default()).into()
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path())
}
