//! A sandbox that this daemon manages.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use agentbox_api::{Backend, Error, Notice, SandboxId, SandboxName, SandboxStatus};
use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{
    firewall::Firewall, guest::Guest, init_socket::InitSocket, inspection::Inspection,
    masks::Masks, tasks::Tasks,
};
use crate::{
    clock,
    denial::{AllowedLog, Denial, DenialRecorder, DenialSinks, NoticeQueue, Recipient},
    health::Counter,
    host::{cgroup::Cgroup, process::Process},
    kernel::namespace::Namespace,
    store::{self, PolicyView, RecordFile},
};

/// What never changes about a sandbox, and the parts that own the rest.
///
/// No part's lock is taken while another's is held, and none is held across an `await`. The daemon
/// has one thread for all of this, so a function that does not `await` changes several parts in one
/// step. The locks of the kernel's maps and tables come after the firewall's.
pub struct Sandbox {
    pub id: SandboxId,
    pub name: SandboxName,
    pub owner: u32,
    pub backend: Backend,
    pub cgroup: Cgroup,
    /// The sandbox ends when this process does. One process may hold many sandboxes.
    pub holder: Process,

    pub record: Mutex<RecordFile>,
    pub firewall: Mutex<Firewall>,
    pub denials: Mutex<DenialRecorder>,
    pub allowed: Mutex<AllowedLog>,
    pub notices: NoticeQueue,
    pub init_socket: Mutex<InitSocket>,
    pub inspection: Mutex<Inspection>,
    /// In use only under gVisor.
    pub guest: Guest,
    /// Unlike the other locks, it is held while a thread places them, and from then until the gate
    /// has recorded a new init.
    pub masks: tokio::sync::Mutex<Masks>,
    pub tasks: Tasks,
    pub lookups: Counter,
    /// Makes all who remove the sandbox wait for the one removal.
    pub removed: OnceCell<()>,
    policy_view: PolicyView,
    is_view_stale: AtomicBool,
}

impl Sandbox {
    pub fn new(
        record: RecordFile,
        cgroup: Cgroup,
        firewall: Firewall,
        sinks: Arc<DenialSinks>,
    ) -> Result<Self> {
        let (policy_view, denials_view) = store::create_view(&record.id, record.owner)?;
        let mut allowed = AllowedLog::open(record.owner, &record.log_name());
        allowed.omits_programs = record.gvisor.is_some();
        Ok(Self {
            id: record.id.clone(),
            name: record.name.clone(),
            owner: record.owner,
            backend: record.backend,
            cgroup,
            holder: record.holder,
            firewall: Mutex::new(firewall),
            denials: Mutex::new(DenialRecorder::new(&record, denials_view, sinks)),
            allowed: Mutex::new(allowed),
            guest: Guest::default(),
            notices: NoticeQueue::default(),
            init_socket: Mutex::new(InitSocket::new(&record.id)),
            record: Mutex::new(record),
            inspection: Default::default(),
            masks: Default::default(),
            tasks: Tasks::new(),
            lookups: Counter::default(),
            removed: OnceCell::new(),
            policy_view,
            is_view_stale: AtomicBool::new(false),
        })
    }

    /// Whether it is a labelled container or a pod, which its engine started.
    pub fn is_adopted(&self) -> bool {
        self.record.lock().adopted.is_some()
    }

    pub fn is_audited(&self) -> bool {
        self.firewall.lock().policy().audited.is_some()
    }

    pub fn is_flagged(&self) -> bool {
        !self.record.lock().flags.is_empty()
    }

    /// Its network namespace. A container has none until it has started.
    pub fn namespace(&self) -> Option<Arc<Namespace>> {
        self.firewall.lock().walls.namespace().cloned()
    }

    /// Logs a denial, and has it explained to the process that met it.
    pub fn deny(&self, denial: &Denial) {
        if self.record.lock().gvisor.is_some() && denial.process.is_some() {
            self.notices.expect_line();
            if !self.guest.enqueue(denial) {
                self.deny_unidentified(denial.clone());
            }
            return;
        }
        let line = self.denials.lock().record(denial);
        if let Some(line) = line {
            self.notices.push_line(denial, line);
        }
    }

    /// Under gVisor: logs a denial of this process inside, and returns its line unless that has had it.
    pub fn log_inside(
        &self,
        denial: Denial,
        process: Option<agentbox_ebpf::Process>,
    ) -> Option<String> {
        let denial = Denial { process, ..denial };
        let line = self.denials.lock().record(&denial);
        line.filter(|_| self.guest.is_news(&denial))
    }

    /// Under gVisor, for a denial that no init can be asked about: its line goes to the container's stderr.
    pub fn deny_unidentified(&self, denial: Denial) {
        let line = self.log_inside(denial, None);
        let gvisor = self.record.lock().gvisor;
        let stderr = gvisor.and_then(|it| it.stderr).filter(|_| self.is_adopted());
        let recipient = stderr.map_or(Recipient::Sandbox, |(it, at)| Recipient::Descriptor(it, at));
        self.notices.push_expected(line.map(|line| (recipient, line)));
    }

    /// Stops waiting for the init under gVisor.
    pub fn unlink(&self) {
        self.guest.set_link(None);
        while let Some(denial) = self.guest.take_oldest() {
            self.deny_unidentified(denial);
        }
    }

    /// Waits for the next piece of work for the holder.
    pub async fn next_notice(&self) -> Result<Notice, Error> {
        self.notices.next().await.ok_or_else(|| Error::NotFound(format!("{} has ended", self.name)))
    }

    /// Notes, once, something that weakens the sandbox.
    pub fn flag(&self, flag: &str) {
        if self.record.lock().flags.iter().any(|known| known == flag) {
            return;
        }
        log::warn!("{} is flagged {flag}", self.name);
        self.denials.lock().log.policy_change(format!("flagged {flag}"), None);
        self.record.lock().update(|record| record.flags.push(flag.into()));
    }

    /// Stores the counts of denials if they have changed, and whatever else the disk lacks.
    pub fn flush_record(&self) {
        let counts = self.denials.lock().counts();
        let mut record = self.record.lock();
        if record.tally != counts {
            record.update_lazily(|record| record.tally = counts);
        }
        record.flush();
    }

    /// Writes its `policy.yaml` and its identity under `/run`. The policy holds without them, so a
    /// failure only makes [`Self::is_view_stale`] true.
    pub fn write_view(&self) {
        let record = self.record.lock();
        let written = self.policy_view.write(&record);
        let written = written.and_then(|()| record.identity().save_once());
        let was_stale = self.is_view_stale.swap(written.is_err(), Relaxed);
        if let Some(error) = written.err().filter(|_| !was_stale) {
            log::warn!("{}: {error:#}; trying again every second", self.name);
        }
    }

    pub fn is_view_stale(&self) -> bool {
        self.is_view_stale.load(Relaxed)
    }

    pub fn status(&self) -> SandboxStatus {
        let learned = self.firewall.lock().learned_addresses();
        let counts = self.denials.lock().counts();
        let unwritten = self.denials.lock().log.unwritten();
        let record = self.record.lock();
        let (allow, deny) = record.rules.describe(clock::now());
        SandboxStatus {
            id: self.id.clone(),
            name: self.name.clone(),
            owner: self.owner,
            holder: self.holder.pid,
            backend: self.backend,
            gvisor: record.gvisor.map(|it| it.network),
            mode: record.rules.network.mode.to_string(),
            started: record.started.to_string(),
            allow,
            deny,
            inbound: Some(record.rules.network.inbound.iter().map(ToString::to_string).collect()),
            learned,
            lookups: self.lookups.get(),
            denials: counts.logged,
            lost: counts.lost + unwritten,
            policy: record.adopted.as_ref().map(|it| it.policy.escape_default().to_string()),
            container: record.adopted.as_ref().map(|it| it.container.clone()),
            flags: record.flags.clone(),
        }
    }
}
