//! Carries data between a repository and its private copy, and never configuration.
//!
//! Each value is compared with the last one that both sides had. If one side has changed it, the
//! other follows. If both have, the sandbox's is kept under `refs/agentbox/`.

mod carrier;
mod deliver;
pub mod heads;
mod index;
mod objects;
mod refs;
mod review;
mod stash;
mod state;
pub mod upstreams;

use std::path::Path;

use anyhow::Result;
pub use carrier::Carrier;
use carrier::Pass;
pub use state::{Change, Kept, State, Why};

use super::{
    git::{self, config::Config, refs::Refs},
    stamp::Stamp,
};

/// A lock of the host's git is soon released.
const LAST_TRIES: usize = 50;

impl Carrier {
    /// Notes that the two sides agree, just after the private one has been made.
    pub fn begin(&mut self, refs: Refs, config: &Config) -> Result<()> {
        let repository = &self.repository;
        let values =
            |git_dir: &Path| heads::read(git_dir, git::refs::read_one(&git_dir.join("HEAD")));
        self.state = State {
            refs,
            heads: repository.checkouts.iter().map(|checkout| values(&checkout.private)).collect(),
            upstreams: upstreams::upstreams(config),
            settings_digest: upstreams::settings_digest(repository)?,
            stashes: stash::ids(&repository.private)?,
            ..State::default()
        };
        self.save()
    }

    /// Whether the sandbox has a rebase or the like under way.
    pub fn is_in_sequence(&self) -> bool {
        let mut checkouts = self.repository.checkouts.iter().zip(&self.state.heads);
        checkouts.any(|(checkout, common)| {
            let is_new =
                |name: &&str| !common.contains_key(*name) && checkout.private.join(name).exists();
            heads::SEQUENCES.iter().any(is_new)
        })
    }

    /// One pass, over what has changed since the last.
    pub fn carry(&mut self) -> Result<()> {
        self.pass(Pass::Running).map(drop)
    }

    /// The last pass, once the sandbox has ended and its repositories have been disarmed.
    pub fn finish(&mut self) -> Result<()> {
        for _ in 0..LAST_TRIES {
            if self.pass(Pass::Ended).unwrap_or(false) {
                return Ok(());
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        self.pass(Pass::Last).map(drop)
    }

    /// Says whether nothing is left to try again.
    fn pass(&mut self, pass: Pass) -> Result<bool> {
        if pass != Pass::Running {
            self.seen.clear();
        }
        if self.is_unchanged("refs") && self.is_unchanged("index") {
            return Ok(true);
        }
        let before = self.state.clone();
        let refs = self.unless_unchanged("refs", |it| {
            let (mut is_settled, mut watched) = it.carry_refs(pass)?;
            is_settled &= it.carry_heads(pass, &mut watched)?;
            is_settled &= it.carry_stash(pass, &mut watched)?;
            is_settled &= it.carry_upstreams(&mut watched)?;
            Ok((is_settled, watched))
        });
        let index = self.unless_unchanged("index", |it| it.carry_indexes(pass));
        if self.state != before {
            self.save()?;
        }
        Ok(index? & refs?)
    }

    fn is_unchanged(&self, part: &str) -> bool {
        let seen = self.seen.get(part);
        seen.is_some_and(|(paths, stamp)| stamp.is_some() && *stamp == Stamp::of(paths))
    }

    /// `work` returns whether it has settled, and the files whose change would give it more to do.
    fn unless_unchanged(
        &mut self,
        part: &'static str,
        work: impl FnOnce(&mut Self) -> Result<(bool, Vec<std::path::PathBuf>)>,
    ) -> Result<bool> {
        if self.is_unchanged(part) {
            return Ok(true);
        }
        let (earlier, _) = self.seen.remove(part).unwrap_or_default();
        // Taken before the work, so that a change during it is seen next time.
        let stamp = Stamp::of(earlier.iter().map(Path::new));
        let (is_settled, paths) = work(self)?;
        let stamp = stamp.filter(|_| is_settled && paths == earlier);
        self.seen.insert(part, (paths, stamp));
        Ok(is_settled)
    }
}
