//! Accounting for each of a sandbox's denials: it is either logged or counted as lost.

use std::{mem, sync::Arc};

use agentbox_api::SandboxName;
use parking_lot::Mutex;

use super::{
    announce::Announcer,
    archive::Archive,
    companions::Companions,
    event::Denial,
    line::line,
    log::RunLog,
    pod_events::{PodEvents, PodReporter},
};
use crate::{
    clock,
    health::Health,
    policy::Remedy,
    store::{DenialsView, Record, record::DenialCounts},
};

/// So that one sandbox cannot use up the journal's rate limit for the daemon.
const MAX_ANNOUNCED_A_SECOND: u32 = 20;

/// What the recorders of all sandboxes write to.
pub struct DenialSinks {
    pub announcer: Announcer,
    pub archive: Mutex<Archive>,
    pub pod_events: PodEvents,
    health: Arc<Health>,
}

impl DenialSinks {
    pub fn new(health: Arc<Health>) -> Self {
        Self {
            announcer: Announcer::new(),
            archive: Mutex::default(),
            pod_events: PodEvents::new(),
            health,
        }
    }
}

pub struct DenialRecorder {
    /// Changes of policy are written to it too.
    pub log: RunLog,
    name: SandboxName,
    owner: u32,
    remedy: Remedy,
    pod: Option<Box<PodReporter>>,
    companions: Companions,
    view: DenialsView,
    counts: DenialCounts,
    /// How many were sent to the journal and the bus in this second.
    announced: u32,
    sinks: Arc<DenialSinks>,
}

impl DenialRecorder {
    pub fn new(record: &Record, view: DenialsView, sinks: Arc<DenialSinks>) -> Self {
        Self {
            log: RunLog::new(record.owner, record.log_name(), record.rules.network.clone()),
            name: record.name.clone(),
            owner: record.owner,
            remedy: record.remedy(),
            pod: record.pod.as_ref().map(|it| PodReporter::new(it.identity.clone()).into()),
            companions: Companions::default(),
            view,
            counts: record.tally,
            announced: 0,
            sinks,
        }
    }

    pub fn counts(&self) -> DenialCounts {
        self.counts
    }

    /// The line that explains a denial, if it is to have one.
    pub fn line(&self, denial: &Denial) -> Option<String> {
        line(denial, &self.remedy)
    }

    /// Logs a denial. Returns the line that explains it to its process, if it is to get one.
    pub fn record(&mut self, denial: &Denial) -> Option<String> {
        let line = self.line(denial);
        if self.companions.is_counted(denial) {
            return line;
        }
        self.counts.logged += 1;
        self.sinks.health.counters.denials(denial.reason, denial.enforced).add(1);
        // A repeat only raises the count of an earlier entry.
        if let Some(entry) = self.log.denial(denial) {
            if let Some(line) = &line
                && let Err(error) = self.view.add(&entry, line.trim_end())
            {
                log::debug!("{}: {error:#}", self.name);
            }
            if let Some(pod) = &mut self.pod {
                pod.report(&self.sinks.pod_events, &entry, line.as_deref(), clock::now());
            }
            if self.announced < MAX_ANNOUNCED_A_SECOND {
                self.announced += 1;
                self.sinks.announcer.announce(self.owner, entry);
            }
        }
        line
    }

    /// To be called every second.
    pub fn reset_rate_limit(&mut self) {
        self.announced = 0;
    }

    /// Counts denials of which nothing more is known, and writes all that the log has pending.
    pub fn add_lost(&mut self, lost: u64) {
        self.counts.lost += lost;
        self.sinks.health.counters.lost.add(lost);
        self.log.add_lost(lost);
        self.log.flush();
    }

    /// Takes the hooks' count of the events that found no room in the ring buffer.
    pub fn reconcile_ring(&mut self, counter: u64) {
        let before = mem::replace(&mut self.counts.ring, counter);
        self.add_lost(counter.saturating_sub(before));
    }

    /// Notes that one of nftables' refusals was read from nflog.
    pub fn count_nflog_packet(&mut self) {
        self.counts.nftables += 1;
    }

    /// Takes nftables' count of refusals. Those that were never read from nflog are lost.
    pub fn reconcile_nftables(&mut self, counter: u64) {
        // The counter starts again when the table is flushed.
        if counter < mem::replace(&mut self.counts.nftables_counter, counter) {
            self.counts.nftables = counter;
        }
        let lost = counter.saturating_sub(self.counts.nftables);
        self.counts.nftables += lost;
        self.add_lost(lost);
    }

    /// For a container's new network namespace, whose table counts from zero.
    pub fn restart_nftables_count(&mut self) {
        self.counts.nftables = 0;
    }

    /// Hands the log of a sandbox that has ended to the archive.
    pub fn close(&mut self) {
        self.sinks.archive.lock().add(self.log.close());
    }
}
