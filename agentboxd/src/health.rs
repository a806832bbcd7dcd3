//! What the daemon reports about itself: its present problems, and its counters.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use agentbox_api::SandboxId;
use agentbox_policies::Reason;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Health {
    pub counters: Counters,
    problems: Mutex<BTreeMap<Subject, String>>,
}

/// What a problem is about. Each subject has at most one problem at a time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// The files in `/etc/agentbox`.
    Config,
    Nftables,
    MetricsPort,
    /// A container engine, by the path of its socket.
    Engine(&'static str),
    /// A labelled container that has no sandbox, by the engine's id.
    Container(String),
    Sandbox(SandboxId, Fault),
}

/// What is wrong with one sandbox.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// It was not taken over from an earlier daemon.
    Restore,
    /// Its record on disk is out of date.
    Record,
    /// It does not follow the administrator's files.
    Fleet,
    /// It does not follow its SandboxPolicy.
    Object,
    /// The walls may differ from its policy.
    Walls,
    /// A timed change to its policy is overdue.
    TimedChange,
}

impl Health {
    /// Logs a problem, and shows it in `status` and `/health` until it is cleared.
    pub fn set_problem(&self, subject: Subject, problem: String) {
        let previous = self.problems.lock().insert(subject, problem.clone());
        if previous.as_ref() != Some(&problem) {
            log::error!("{problem}");
        }
    }

    pub fn clear_problem(&self, subject: Subject) {
        self.problems.lock().remove(&subject);
    }

    pub fn clear_problems_of(&self, sandbox: &SandboxId) {
        let mut problems = self.problems.lock();
        problems.retain(|subject, _| !matches!(subject, Subject::Sandbox(id, _) if id == sandbox));
    }

    pub fn problems(&self) -> Vec<String> {
        self.problems.lock().values().cloned().collect()
    }
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Totals since the daemon started.
#[derive(Default)]
pub struct Counters {
    pub lookups: Counter,
    pub lost: Counter,
    pub repairs: Counter,
    denials: [[Counter; 2]; Reason::ALL.len()],
}

impl Counters {
    pub fn denials(&self, reason: Reason, enforced: bool) -> &Counter {
        &self.denials[reason as usize][usize::from(enforced)]
    }
}
