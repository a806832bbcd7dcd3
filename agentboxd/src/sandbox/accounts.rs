//! Accounting for each denial: logged, or counted as lost.

use super::{Sandbox, record::Tally};
use crate::denial::{self, Denial};

/// So that one sandbox cannot use up the journal's rate limit for the daemon.
const MAX_ANNOUNCED_A_SECOND: u32 = 20;

impl Sandbox {
    /// Logs a denial, and has it explained to the process that met it.
    pub fn deny(&self, denial: &Denial) {
        let mut state = self.state.lock();
        let line = denial::line(denial, &self.name);
        state.record.tally.logged += 1;
        self.host.counters.denials(denial.reason, denial.enforced).add(1);
        if let Some(entry) = state.log.denial(denial) {
            if let Some(Err(error)) =
                line.as_ref().map(|line| state.view.show_denial(&entry, line.trim_end()))
            {
                log::debug!("{}: {error:#}", self.name);
            }
            if state.announced < MAX_ANNOUNCED_A_SECOND {
                state.announced += 1;
                self.host.announcer.announce(self.owner, entry);
            }
        }
        if let Some(line) = line {
            self.relay.tell(denial, line);
        }
    }

    /// Notes that one of nftables' refusals was read.
    pub fn saw_refusal(&self) {
        self.state.lock().record.tally.nftables += 1;
    }

    /// Counts as lost what nftables had refused by the time it counted `counter`, and is unread.
    pub fn settle_refusals(&self, counter: u64) {
        self.settle(|tally| {
            if counter < std::mem::replace(&mut tally.nftables_counter, counter) {
                tally.nftables = counter;
            }
            let lost = counter.saturating_sub(tally.nftables);
            tally.nftables += lost;
            lost
        });
    }

    /// Counts as lost what the hooks could not report, and writes what the log still owes.
    pub fn settle_events(&self) {
        let counter = self.host.maps.lock().lost(self.cgroup.id);
        self.settle(|tally| counter.saturating_sub(std::mem::replace(&mut tally.ring, counter)));
    }

    pub(super) fn settle(&self, find_lost: impl FnOnce(&mut Tally) -> u64) {
        let mut state = self.state.lock();
        let lost = find_lost(&mut state.record.tally);
        state.record.tally.lost += lost;
        self.host.counters.lost.add(lost);
        state.log.lose(lost);
        state.log.flush();
        if state.saved_tally != Some(state.record.tally) && state.record.save().is_ok() {
            state.saved_tally = Some(state.record.tally);
            self.host.withdraw(format!("{} state", self.id));
        }
    }
}
