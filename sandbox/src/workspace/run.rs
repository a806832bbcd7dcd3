//! One run's workspace, from when its sandbox has a name until all has been carried to the host.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;

use super::{
    autorun, branch,
    carry::Carrier,
    git::Git,
    manifest::{Manifest, RunFolder},
    parallel,
    record::{draft, ignored, snapshot::Subject},
    report,
    stamp::FileTime,
    stored,
    sweep::Sweep,
    walk,
};
use crate::event::Changes;

/// From a holder's last tick until its sandbox has been killed too.
const TIME_TO_DIE: Duration = Duration::from_millis(500);

pub struct Run {
    pub folder: RunFolder,
    pub manifest: Manifest,
    pub git: Option<Git>,
    pub carriers: Vec<Carrier>,
    state: PathBuf,
    /// Whether a sandbox may have written anything. If not, the folder goes when this is dropped.
    has_begun: bool,
    restored: BTreeSet<PathBuf>,
    /// When its first holder died. What has changed since may be the user's doing.
    cut_off: Option<FileTime>,
}

#[derive(Default)]
pub struct Outcome {
    pub changes: Changes,
    pub warnings: Vec<String>,
}

impl Run {
    pub fn new(folder: RunFolder, manifest: Manifest, git: Option<Git>, state: PathBuf) -> Self {
        Self {
            folder,
            manifest,
            git,
            carriers: Vec::new(),
            state,
            has_begun: false,
            cut_off: None,
            restored: BTreeSet::new(),
        }
    }

    /// Goes on with a run whose holder has died.
    pub fn resume(
        folder: RunFolder,
        manifest: Manifest,
        git: Option<Git>,
        state: PathBuf,
    ) -> Result<Self> {
        let carriers = carriers(git.as_ref(), &manifest)?;
        let cut_off = folder.touched().map(|time| time.plus(TIME_TO_DIE));
        Ok(Self {
            folder,
            manifest,
            git,
            carriers,
            state,
            has_begun: true,
            cut_off,
            restored: BTreeSet::new(),
        })
    }

    /// From now on, a later process will finish the run if this one cannot.
    pub fn begin(&mut self, id: &str, name: &str) -> Result<()> {
        (self.manifest.id, self.manifest.name) = (id.into(), name.into());
        self.carriers.iter_mut().for_each(|carrier| carrier.name = name.into());
        self.manifest.repositories = self.carriers.iter().map(|it| it.repository.clone()).collect();
        self.folder.save(&self.manifest)?;
        self.has_begun = true;
        Ok(())
    }

    pub fn needs_ticks(&self) -> bool {
        !self.carriers.is_empty() || self.manifest.guards.has_links()
    }

    /// Carries what has changed. What fails is tried again, and reported at the end.
    pub fn tick(&mut self) {
        self.folder.touch();
        self.restored.extend(self.manifest.guards.restore_links().unwrap_or_default());
        for carrier in &mut self.carriers {
            if !self.manifest.exposes(&carrier.repository.host.folder) {
                let _ = carrier.carry();
            }
        }
    }

    /// To be called once, when nothing of the sandbox runs any more.
    pub fn finish(&mut self) -> Outcome {
        let mut outcome = Outcome::default();
        let is_whole =
            !self.manifest.can_write(&self.manifest.workspace) || self.conclude(&mut outcome);
        if let Err(error) =
            if is_whole { self.folder.remove() } else { self.preserve(&mut outcome.warnings) }
        {
            outcome.warnings.push(format!("{error:#}"));
        }
        outcome
    }

    /// Says whether all that the sandbox left has reached the host.
    fn conclude(&mut self, Outcome { changes, warnings }: &mut Outcome) -> bool {
        let (manifest, draft_folder) = (&self.manifest, self.folder.path.join("record"));
        // Git must not be run under settings that the sandbox could write.
        let count = self.carriers.len();
        self.carriers.retain(|it| {
            !manifest.exposes(&it.repository.host.folder) && it.repository.host.folder.exists()
        });
        let mut is_whole = self.carriers.len() == count;

        let mut sweep = Sweep::new(self.git.as_ref(), manifest, &self.folder.path);
        let found = sweep.run(&mut self.carriers, std::mem::take(&mut self.restored));
        warnings.append(&mut sweep.warnings);
        let changed = autorun::changed(found, &manifest.autorun, manifest.since, &manifest.hidden);
        changes.autorun = changed
            .iter()
            .filter_map(|it| Some(it.strip_prefix(&manifest.mapping.host).ok()?.into()))
            .collect();
        // A private checkout's own repositories would go with it.
        is_whole &= sweep.is_safe && !(manifest.branch.is_some() && sweep.has_repositories);
        let Some(git) = &self.git else { return is_whole && manifest.repositories.is_empty() };

        let (is_safe, removed) = (sweep.is_safe, &sweep.removed);
        parallel::map(&mut self.carriers, |carrier| {
            let mut carried = if is_safe { carrier.finish() } else { carrier.carry() };
            if let Some(branch) = manifest.branch.as_ref().filter(|_| is_safe) {
                carried = carried.and_then(|()| deliver(git, manifest, carrier, branch, removed));
            }
            carrier
                .state
                .failures
                .extend(carried.err().map(|error| ("its commits".into(), format!("{error:#}"))));
        });
        for carrier in &self.carriers {
            warnings.extend(report::warnings(carrier, &manifest.workspace));

            is_whole &= carrier.state.failures.is_empty();
        }
        let _ = crate::removal::remove_tree(&draft_folder);
        let mut contents = draft::draft(git, manifest, &self.carriers, self.cut_off, &draft_folder);
        warnings.append(&mut contents.warnings);
        // An unfinished run's checkout is kept whole.
        let private = self.carriers.first().filter(|_| is_whole && manifest.branch.is_some());
        if let Some(Carrier { repository, .. }) = private {
            let checkout = Subject { git, repository, checkout: 0, hidden: &manifest.hidden };
            let draft = self.folder.path.join("ignored");
            let kept = ignored::keep(checkout, &draft, &self.state, &manifest.name);
            is_whole = kept.is_ok();
            warnings.extend(
                kept.unwrap_or_else(|it| Some(format!("cannot keep its ignored files: {it:#}"))),
            );
        }
        let committed = contents
            .committed
            .iter()
            .filter(|path| walk::is_autorun(path))
            .map(|it| it.to_path_buf());
        changes
            .autorun
            .extend(committed.filter(|it| !changes.autorun.contains(it)).collect::<Vec<_>>());
        changes.commits = contents.commits;
        if manifest.wants_record && !self.carriers.is_empty() {
            changes.files =
                contents.files.len() + contents.unrecorded.len() + contents.committed.len();
            changes.is_recorded = !contents.is_empty();
            contents.warnings =
                warnings.iter().cloned().chain(report::autorun(&changes.autorun)).collect();
            if let Err(error) = contents.store(&draft_folder, &self.state) {
                changes.is_recorded = false;
                warnings.push(format!("cannot record the run: {error:#}"));
            }
        }
        is_whole
    }

    /// Leaves the folder to the user, with its git directories disarmed.
    fn preserve(&mut self, warnings: &mut Vec<String>) -> Result<()> {
        let place = self.state.join("unfinished").join(&self.manifest.id);
        let mut sweep = Sweep::new(self.git.as_ref(), &self.manifest, &self.folder.path);
        sweep.disarm_all(&walk::walk(
            &self.folder.path,
            &BTreeSet::new(),
            Some(self.manifest.since),
        ));
        stored::make_folder(&self.state.join("unfinished"))?;
        self.folder.close()?;
        fs::rename(&self.folder.path, &place)?;
        warnings.push(format!("the sandbox's own git directories are kept in {place:?}; fetch what you need, and delete that folder"));
        Ok(())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if !self.has_begun {
            let _ = self.folder.remove();
        }
    }
}

/// As they were last stored.
pub fn carriers(git: Option<&Git>, manifest: &Manifest) -> Result<Vec<Carrier>> {
    let each =
        git.into_iter().flat_map(|git| manifest.repositories.iter().map(move |it| (git, it)));
    each.map(|(git, it)| {
        Carrier::load(git.clone(), &manifest.name, manifest.hidden.clone(), it.clone())
    })
    .collect()
}

/// Puts all that is in a private checkout on its branch. The user's own uncommitted changes, with
/// which it began, stay out unless the sandbox has built on them.
fn deliver(
    git: &Git,
    manifest: &Manifest,
    carrier: &mut Carrier,
    branch: &str,
    removed: &[PathBuf],
) -> Result<()> {
    let head = carrier.import_head(branch)?;
    let (repository, hidden) = (&carrier.repository, &manifest.hidden);
    let subject = Subject { git, repository, checkout: 0, hidden };
    let snapshot = subject.load()?.unwrap_or_default();
    // A folder whose `.git` was set aside is a worktree, which would otherwise be committed whole.
    let is_dot_git = |path: &Path| path.file_stem() == Some(".git".as_ref());
    let removed = Vec::from_iter(
        removed.iter().filter_map(|it| if is_dot_git(it) { it.parent() } else { Some(it) }),
    );
    let checkout = &repository.checkouts[0];
    let left_out = |path: &Path| {
        let is_removed = removed
            .iter()
            .any(|it| *it != &*manifest.workspace && checkout.tree.join(path).starts_with(it));
        checkout.hides(path, hidden) || is_removed || subject.is_as_copied(&snapshot, path)
    };
    let message = format!("Changes that {} left uncommitted", manifest.name);
    let tip = branch::commit_leftovers(git, repository, head.as_deref(), left_out, &message)?;
    tip.iter().try_for_each(|tip| carrier.deliver(branch, tip))
}
