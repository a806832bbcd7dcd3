//! Finds the record of a run.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::{
    caller::Caller,
    error::{Error, Result},
    workspace::{
        git::Git,
        manifest::{Manifest, RunFolder},
        record::{
            draft,
            store::{self, Contents},
        },
        recovery, run,
    },
};

/// What one run changed in its workspace. All its methods block.
pub struct Record {
    pub(super) contents: Contents,
    pub(super) folder: PathBuf,
    pub(super) git: Git,
    pub(super) state: PathBuf,
    /// The folder of one that is not stored.
    pub(super) draft: Option<Draft>,
}

pub(super) struct Draft(pub RunFolder);

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.0.remove();
    }
}

/// Which records count.
#[derive(Clone, Copy, Debug)]
pub enum Search<'a> {
    /// Those of the sandbox with this name or id, or on this branch.
    Named(&'a str),
    /// Those of a workspace that holds this folder, or lies in the same repository.
    Near(&'a Path),
    /// Likewise, but only of runs that have ended and changed something.
    ChangedNear(&'a Path),
    /// All.
    Anywhere,
}

impl Search<'_> {
    fn matches(self, [id, name]: [&str; 2], branch: Option<&str>, workspace: &Path) -> bool {
        match self {
            Self::Named(it) => {
                it == id
                    || it == name
                    || branch.and_then(|it| it.strip_prefix("refs/heads/")) == Some(it)
            }
            Self::Near(folder) | Self::ChangedNear(folder) => {
                let top = folder.ancestors().find(|it| it.join(".git").exists());
                folder.starts_with(workspace) || top.is_some_and(|top| workspace.starts_with(top))
            }
            Self::Anywhere => true,
        }
    }
}

/// Finishes the runs whose holders were killed, as each start does, and returns what to tell the user.
pub fn recover(caller: &Caller) -> Result<Vec<String>> {
    recovery::recover(caller, None).map_err(Error::workspace)
}

impl Record {
    /// The latest. For a running sandbox, it has the changes so far.
    pub fn find(caller: &Caller, search: Search<'_>) -> Result<Option<Self>> {
        let (state, needs_changes) =
            (caller.state_folder()?, matches!(search, Search::ChangedNear(_)));
        let git = |workspace: &Path| {
            Git::find(caller, &[workspace]).context("the host has no git; install it")
        };
        let find = || {
            let is_recorded =
                |run: &Manifest| run.wants_record && !run.repositories.is_empty() && !needs_changes;
            let is_wanted = |run: &Manifest| {
                is_recorded(run)
                    && search.matches([&run.id, &run.name], run.branch.as_deref(), &run.top)
            };
            if let Some(manifest) = recovery::unfinished(&state).into_iter().rfind(is_wanted) {
                let (git, draft) = (git(&manifest.project)?, Draft(RunFolder::create(&state)?));
                let mut carriers = run::carriers(Some(&git), &manifest)?;
                carriers.retain(|it| !manifest.exposes(&it.repository.host.folder));
                let folder = draft.0.path.join("record");
                let contents = draft::draft(&git, &manifest, &carriers, None, &folder);
                return Ok(Some(Self {
                    contents,
                    folder,
                    git,
                    state: state.clone(),
                    draft: Some(draft),
                }));
            }
            let is_wanted = |it: &Contents| {
                search.matches([&it.id, &it.name], it.branch.as_deref(), &it.workspace)
                    && (it.has_changes() || !needs_changes)
            };
            for folder in store::list(&state).into_iter().map(|it| it.folder) {
                if let Some(contents) = Contents::load(&folder)?.filter(is_wanted) {
                    return Ok(Some(Self {
                        git: git(&contents.workspace)?,
                        contents,
                        folder,
                        state: state.clone(),
                        draft: None,
                    }));
                }
            }
            Ok(None)
        };
        find().map_err(Error::workspace)
    }

    /// The sandbox's name. That of an undo is made from it.
    pub fn name(&self) -> &str {
        &self.contents.name
    }

    /// The workspace, or the top of the repository above it. Paths are relative to this.
    pub fn workspace(&self) -> &Path {
        &self.contents.workspace
    }

    /// Whether nothing changed.
    pub fn is_empty(&self) -> bool {
        !self.contents.has_changes()
    }

    /// What the user was told when the run ended. For an undo, what it leaves as it is.
    pub fn warnings(&self) -> &[String] {
        &self.contents.warnings
    }
}
