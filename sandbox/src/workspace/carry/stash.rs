//! Carries the stash, entry by entry.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    carrier::{Carrier, Pass},
    heads::SEQUENCES,
    review::Verdict,
    state::Why,
};
use crate::workspace::{
    disk,
    git::{
        refs::{self, STASH},
        stash::{Entries, LOG, read, to_log},
    },
};

const MAX_ENTRIES: usize = 1000;

pub fn ids(git_dir: &Path) -> Result<BTreeSet<String>> {
    Ok(read(git_dir)?.into_iter().map(|(id, _)| id).collect())
}

impl Carrier {
    pub(super) fn carry_stash(&mut self, pass: Pass, watched: &mut Vec<PathBuf>) -> Result<bool> {
        let private_dir = self.repository.private.clone();
        watched.extend([private_dir.join(LOG), self.repository.host.folder.join(LOG)]);
        let (mut private, host) = (read(&private_dir)?, self.host_stash()?);
        if pass != Pass::Running {
            private.extend(self.autostashes().into_iter().map(|id| (id, "autostash".into())));
        }
        let has = |entries: &Entries, id: &str| entries.iter().any(|it| it.0 == id);
        let (mut is_settled, mut is_whole) = (true, !self.is_destroyed());

        for (id, message) in private.iter().rev().take(MAX_ENTRIES).rev() {
            if !self.state.stashes.contains(id) && !has(&host, id) {
                let sent = self.push_stash(pass, id, message);
                is_whole &= matches!(sent, Ok(true));
                is_settled &= self.note(&format!("the stash {id:.10}"), sent.map(drop));
            }
        }
        for id in
            self.state.stashes.clone().iter().filter(|id| !has(&private, id) && has(&host, id))
        {
            let is_sure = pass != Pass::Running || !self.missing_stashes.insert(id.clone());
            if is_sure && !self.is_destroyed() {
                self.drop_stash(id)?;
            }
            (is_settled, is_whole) = (is_settled && is_sure, is_whole && is_sure);
        }

        let host = self.host_stash()?;
        if is_whole && pass == Pass::Running && host != private {
            is_whole = self.write_stash(&private, &host).unwrap_or(false);
            is_settled &= is_whole;
        }
        let shared = host
            .into_iter()
            .map(|it| it.0)
            .filter(|id| is_whole && pass == Pass::Running || has(&private, id));
        let shared = BTreeSet::from_iter(shared);
        if is_whole && pass == Pass::Running {
            self.state.stashes.clear();
        }
        self.state.stashes.extend(shared);
        Ok(is_settled)
    }

    /// What the sandbox's unfinished rebases have put aside, which would go with them.
    fn autostashes(&self) -> Vec<String> {
        let read =
            |git_dir: &Path, name: &str| refs::read_one(&git_dir.join(name).join("autostash"));
        let each = self
            .repository
            .checkouts
            .iter()
            .flat_map(|checkout| SEQUENCES.map(|name| (checkout, name)));
        let own = each.filter_map(|(checkout, name)| {
            let hosts = checkout.git_dir.as_deref().and_then(|git_dir| read(git_dir, name));
            read(&checkout.private, name).filter(|id| refs::is_id(id) && Some(id) != hosts.as_ref())
        });
        own.collect()
    }

    fn host_stash(&self) -> Result<Entries> {
        let host = &self.repository.host;
        if !host.is_reftable {
            return read(&host.folder);
        }
        let listing = host
            .call(&self.git, "log -g --no-show-signature --format=%H%x20%gs")
            .args([STASH, "--"])
            .line();
        let lines = listing.unwrap_or_default();
        Ok(lines
            .lines()
            .rev()
            .filter_map(|it| it.split_once(' '))
            .map(|it| (it.0.into(), it.1.into()))
            .collect())
    }

    /// Says whether it is now in the host's stash.
    fn push_stash(&mut self, pass: Pass, id: &str, message: &str) -> Result<bool> {
        self.import(&[id])?;
        match self.judge_commits(pass, &[id])? {
            Verdict::Waits => return Ok(false),
            Verdict::Executed => return self.keep(STASH, id, Why::Executed).map(|()| false),
            Verdict::Harmless => {}
        }
        let message = if message.is_empty() { "stash" } else { message };
        let store = self.repository.host.call(&self.git, "update-ref --create-reflog -m");
        store.args([message, STASH, &format!("{id}^{{commit}}")]).run()?;
        self.state.stashes.insert(id.into());
        self.state.own_stashes.insert(id.into());
        Ok(true)
    }

    fn drop_stash(&mut self, id: &str) -> Result<()> {
        if !self.state.own_stashes.contains(id) {
            self.keep(STASH, id, Why::Rewound)?;
        }
        let (host, entries) = (&self.repository.host, self.host_stash()?);
        match entries.iter().rev().position(|it| it.0 == id) {
            Some(_) if entries.len() == 1 => {
                host.update_refs(&self.git, [(STASH, Some(id), None)], "agentbox")?
            }
            Some(at) => drop(
                host.call(&self.git, "reflog delete --updateref --rewrite")
                    .args([format!("{STASH}@{{{at}}}")])
                    .run()?,
            ),
            None => {}
        }
        self.state.stashes.remove(id);
        self.missing_stashes.remove(id);
        Ok(())
    }

    /// Gives the sandbox the host's entries, unless it has just changed its own.
    fn write_stash(&self, old: &Entries, new: &Entries) -> Result<bool> {
        let private = &self.repository.private;
        let tip = refs::read_all(private)?.0.remove(STASH);
        // The sandbox's git changes the log only under the ref's lock.
        let Some(lock) = disk::Lock::take(&private.join(STASH))?
            .filter(|_| read(private).is_ok_and(|it| it == *old))
        else {
            return Ok(false);
        };
        match new.last() {
            Some((id, _)) => {
                let log = to_log(new, &self.repository.host.no_id);
                disk::write(&private.join(LOG), log.as_bytes())?;
                lock.commit(format!("{id}\n").as_bytes())?;
                Ok(true)
            }
            None => {
                drop(lock);
                Ok(refs::swap(private, STASH, tip.as_deref(), None)?)
            }
        }
    }
}
