//! Makes a git directory that a sandbox could write to safe for the host's git. Nothing is deleted:
//! what could run a command is set aside under another name.

use std::{
    fs::{self, Permissions},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Component, Path, PathBuf},
};

use anyhow::Result;

use super::{
    discover, disk,
    git::{
        Git,
        config::{Config, Setting},
        index,
    },
    layout::Mapping,
    stamp::FileTime,
    walk,
};

/// Lists of steps, which can run commands, and the oldest way of naming remotes.
const SCRIPTS: [&str; 4] = ["rebase-merge", "rebase-apply", "sequencer", "remotes"];
/// The folders that hold further git directories.
const NESTED: [&str; 2] = ["modules", "worktrees"];
const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct Disarmer<'a> {
    /// Without git, no settings can be read, and all are set aside.
    pub git: Option<&'a Git>,
    pub workspace: &'a Path,
    /// All that the sandbox could write to.
    pub writable: &'a [PathBuf],
    /// The host's git directories, which it could not.
    pub protected: &'a [PathBuf],
    /// Where it had the host's objects, and where they are.
    pub stores: &'a [(PathBuf, PathBuf)],
    pub mapping: &'a Mapping,
    /// When it started.
    pub since: FileTime,
    /// What has been set aside.
    pub removed: Vec<PathBuf>,
}

impl Disarmer<'_> {
    /// Disarms a `.git` that was not there, or not covered, when the sandbox started.
    pub fn dot_git(&mut self, path: &Path) -> Result<()> {
        if path.symlink_metadata()?.is_dir() {
            return self.git_dir(path);
        }
        let folder = path.parent().unwrap_or(path);
        let Some(named) = discover::pointer(path) else { return self.set_aside_if_new(path) };
        let target = disk::join(folder, &self.mapping.to_host(&named));
        let is_plain = target.canonicalize().is_ok_and(|real| real == target);
        let is_hosts =
            self.protected.iter().any(|it| target.starts_with(it)) || !self.is_writable(&target);
        if is_plain
            && is_hosts
            && (discover::points_back(&target, path) || self.is_submodule(&target, folder))
        {
            Ok(())
        } else if is_plain && !is_hosts && self.is_untrackable(&target) {
            if self.mapping.to_host(&named) != named {
                disk::write(path, &[b"gitdir: ", target.as_os_str().as_bytes(), b"\n"].concat())?;
            }
            self.git_dir(&target)
        } else {
            self.set_aside_if_new(path)
        }
    }

    /// Disarms a git directory, and those within it, if anything in it has changed.
    pub fn git_dir(&mut self, top: &Path) -> Result<()> {
        let (mut folders, mut links, mut git_dirs) =
            (vec![top.to_owned()], Vec::new(), vec![top.to_owned()]);
        let mut has_changed = false;
        while let Some(folder) = folders.pop() {
            has_changed |= self.is_new(&folder);
            // A submodule can have any name, so git can reach what was set aside in here.
            let is_nested = NESTED.iter().any(|it| folder.starts_with(top.join(it)));
            for (name, kind) in walk::list(&folder, Some(self.since))? {
                let path = folder.join(&name);
                if !is_nested && name.as_bytes().windows(10).any(|it| it == b".disarmed-") {
                    continue;
                } else if kind.is_dir() && name != ".git" {
                    folders.push(path);
                } else if name == ".git" || !kind.is_file() {
                    let place = if is_nested { top.join(&name) } else { path.clone() };
                    links.push((path, place));
                } else {
                    has_changed = has_changed || self.is_new(&path);
                    git_dirs.extend((name == "HEAD" && is_nested).then(|| folder.clone()));
                }
            }
        }
        if !has_changed {
            return Ok(());
        }
        // Git would write through a link, and could enter a repository in here.
        let mut steps = Vec::from_iter(links.iter().map(|(link, to)| self.set_beside(link, to)));
        // The inner ones first, while they are still where they were found. A sandbox can make one
        // step fail, which must not spare the others.
        steps.extend(git_dirs.iter().rev().map(|folder| self.neutralise(folder)));
        steps.into_iter().collect()
    }

    fn neutralise(&mut self, folder: &Path) -> Result<()> {
        let is_hook = |(name, _): &(std::ffi::OsString, _)| !name.as_bytes().ends_with(b".sample");
        if walk::list(&folder.join("hooks"), Some(self.since))?.iter().any(is_hook) {
            self.set_aside(&folder.join("hooks"))?;
        }
        SCRIPTS.iter().try_for_each(|name| self.set_aside(&folder.join(name)))?;
        self.settings(folder, "config")?;
        self.settings(folder, "config.worktree")?;
        self.alternates(&folder.join("objects/info/alternates"))?;

        // Only a linked worktree shares another directory's hooks and settings.
        let is_linked = folder.parent().is_some_and(|parent| parent.ends_with("worktrees"));
        if disk::read_line(&folder.join("commondir")).as_deref() != Some(b"../..") || !is_linked {
            self.set_aside(&folder.join("commondir"))?;
        } else if let Some(common) = folder.ancestors().nth(2).filter(|it| self.is_untrackable(it))
        {
            self.neutralise(common)?;
        } else {
            self.set_aside(&folder.join("commondir"))?;
        }
        self.index(folder)?;
        if let Some(back) = disk::read_line(&folder.join("gitdir")).map(|it| disk::to_path(&it)) {
            let on_host = self.mapping.to_host(&back);
            if !disk::join(folder, &on_host).starts_with(self.workspace) {
                disk::remove(&folder.join("gitdir"))?;
            } else if on_host != back {
                disk::write(
                    &folder.join("gitdir"),
                    &[on_host.as_os_str().as_bytes(), b"\n"].concat(),
                )?;
            }
        }
        Ok(())
    }

    /// Git checks a path when it is added, and not when it is read. So a gitlink in an index that was
    /// made by hand could lead anywhere.
    fn index(&mut self, folder: &Path) -> Result<()> {
        let file = folder.join("index");
        let list = |git: &Git| {
            git.call(index::LIST_WITH_FLAGS).git_dir(folder).env("GIT_WORK_TREE", "/").run().ok()
        };
        let is_plain = |path: &Path| {
            path.components().all(|it| matches!(it, Component::Normal(name) if name != ".git"))
        };
        let is_sound = |listing: Vec<u8>| index::listed(&listing).all(|it| is_plain(it.path));
        if file.exists() && !self.git.and_then(list).is_some_and(is_sound) {
            self.set_aside(&file)
        } else {
            Ok(())
        }
    }

    /// Whether it is in the workspace, where no commit can overwrite it and so arm it again.
    fn is_untrackable(&self, path: &Path) -> bool {
        path.strip_prefix(self.workspace).is_ok_and(|rest| rest.iter().any(|name| name == ".git"))
    }

    fn settings(&mut self, folder: &Path, name: &str) -> Result<()> {
        let file = folder.join(name);
        let text = disk::read(&file, MAX_FILE_BYTES).ok().flatten();
        let Some(config) =
            self.git.zip(text).and_then(|(git, text)| Config::in_text(git, &text).ok())
        else {
            return self.set_aside(&file);
        };
        let is_own_tree = |setting: &Setting| {
            let tree = disk::join(folder, setting.value.as_ref());
            let named = discover::pointer(&tree.join(".git"))
                .and_then(|it| tree.join(it).canonicalize().ok());
            let is_plain = folder.join(&setting.value).canonicalize().is_ok_and(|it| it == tree);
            setting.key == "core.worktree"
                && is_plain
                && tree.starts_with(self.workspace)
                && !self.is_untrackable(&tree)
                && named.as_deref() == Some(folder)
        };
        let inert =
            Vec::from_iter(config.0.iter().filter(|it| it.is_inert() || is_own_tree(it)).cloned());
        if inert.len() < config.0.len() {
            self.set_aside(&file)?;
            disk::write(&file, Config(inert).to_text().as_bytes())?;
        }
        Ok(())
    }

    /// A later sandbox is shown the folders that these name, so they may name none that this one
    /// did not have.
    fn alternates(&mut self, file: &Path) -> Result<()> {
        let Ok(Some(text)) = disk::read(file, MAX_FILE_BYTES) else { return self.set_aside(file) };
        let named = Vec::from_iter(
            text.split(|&byte| byte == b'\n').filter(|it| !it.is_empty()).map(disk::to_path),
        );
        let on_host = |path: &PathBuf| {
            let store = self.stores.iter().find(|(inside, host)| inside == path || host == path);
            let in_workspace = Some(self.mapping.to_host(path)).filter(|it| {
                it.is_absolute()
                    && it
                        .canonicalize()
                        .is_ok_and(|real| real == *it && real.starts_with(self.workspace))
            });
            store.map(|(_, host)| host.clone()).or(in_workspace)
        };
        let allowed = Vec::from_iter(named.iter().filter_map(on_host));
        if allowed.len() < named.len() {
            self.set_aside(file)?;
        }
        if allowed != named {
            disk::write(
                file,
                &allowed
                    .iter()
                    .flat_map(|it| [it.as_os_str().as_bytes(), b"\n"].concat())
                    .collect::<Vec<_>>(),
            )?;
        }
        Ok(())
    }

    fn is_submodule(&self, git_dir: &Path, tree: &Path) -> bool {
        let config =
            self.git.zip(disk::read(&git_dir.join("config"), MAX_FILE_BYTES).ok().flatten());
        let config =
            config.and_then(|(git, text)| Config::in_text(git, &text).ok()).unwrap_or_default();
        config.get("core.worktree").is_some_and(|named| disk::join(git_dir, named.as_ref()) == tree)
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|folder| path.starts_with(folder))
    }

    fn is_new(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|it| self.since.precedes(&it))
    }

    /// Renaming a folder above a link changes where it leads, and not its own time.
    fn set_aside_if_new(&mut self, path: &Path) -> Result<()> {
        let mut steps = path
            .ancestors()
            .take_while(|it| it.starts_with(self.workspace) && *it != self.workspace);
        if steps.any(|step| self.is_new(step)) { self.set_aside(path) } else { Ok(()) }
    }

    pub fn set_aside(&mut self, path: &Path) -> Result<()> {
        self.set_beside(path, path)
    }

    fn set_beside(&mut self, path: &Path, place: &Path) -> Result<()> {
        if path.symlink_metadata().is_ok() {
            let aside = disk::beside(place, "disarmed");
            disk::move_tree(path, &aside).or_else(|_| {
                // The sandbox may have made a folder read-only. To change its parent, a folder must be
                // writable itself.
                let moved =
                    path.symlink_metadata()?.is_dir().then_some(path).filter(|it| *it != place);
                for folder in [path.parent(), place.parent(), moved].into_iter().flatten() {
                    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
                }
                disk::move_tree(path, &aside)
            })?;
            self.removed.push(aside);
        }
        Ok(())
    }
}
