//! Writing what one run was allowed to reach, in the format of [`Allowed`].

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use agentbox_api::log::{Access, Allowed, AllowedRow, FileName, Kind, VERSION};
use agentbox_ebpf::{Flow, FlowKey, FlowTotals};
use agentbox_policies::{DomainName, Network, Protocol};
use anyhow::Result;
use jiff::Timestamp;

use super::{event::command, log_file};
use crate::{
    clock,
    host::files,
    kernel::{maps::server_name, protocol::protocol_of},
};

/// For what the daemon counts itself. The hooks have a bound of their own.
const MAX_OWN_ROWS: usize = 2048;
/// A larger file is written less often, so that no sandbox can keep the daemon busy.
const ROWS_A_SECOND: usize = 128;
const RULES_A_SECOND: usize = 1024;

type Rows = HashMap<Access, Seen>;

#[derive(Clone, Copy)]
struct Seen {
    first: Timestamp,
    last: Timestamp,
    count: u64,
}

pub struct AllowedLog {
    /// Under gVisor the hooks see only its kernel or its translator, and so no program is named.
    pub omits_programs: bool,
    owner: u32,
    path: PathBuf,
    /// Lookups, and approvals for the broker. Flows are counted by the hooks.
    own_rows: Rows,
    own_lost: u64,
    has_new_rows: bool,
    /// The name of each flow that gave none, as first inferred. Its binding may be gone by now.
    inferred: HashMap<Access, DomainName>,
    /// [`FlowTotals::flows`] in the file, once there is one.
    written: Option<u64>,
    next_write: Instant,
}

impl AllowedLog {
    /// Goes on from the file of an earlier daemon, if there is one.
    pub fn open(owner: u32, name: &FileName) -> Self {
        let mut log = Self {
            omits_programs: false,
            owner,
            path: log_file::directory(owner).join(name.allowed()),
            own_rows: Rows::new(),
            own_lost: 0,
            has_new_rows: false,
            inferred: HashMap::new(),
            written: None,
            next_write: Instant::now(),
        };
        let Ok(Some(earlier)) = Allowed::read(&log.path) else { return log };
        log.own_lost = earlier.lost_lookups;
        for AllowedRow { time, access, last, count } in earlier.rows {
            if matches!(access.kind, Kind::Dns | Kind::Request) {
                log.own_rows.insert(access, Seen { first: time, last, count });
            } else if let Some(name) = access.name.clone() {
                log.inferred.entry(Access { name: None, ..access }).or_insert(name);
            }
        }
        log
    }

    pub fn count_lookup(&mut self, name: DomainName, process: &agentbox_ebpf::Process) {
        let (name, command) = (Some(name), command(&process.name));
        self.count(Access {
            kind: Kind::Dns,
            name,
            address: None,
            port: None,
            protocol: None,
            command,
        });
    }

    /// Counts something that the hooks do not see.
    pub fn count(&mut self, mut access: Access) {
        self.has_new_rows = true;
        access.command.take_if(|_| self.omits_programs);
        // As in the hooks, the second half of the room is not spent on programs' names.
        if self.own_rows.len() >= MAX_OWN_ROWS / 2 && !self.own_rows.contains_key(&access) {
            access.command = None;
        }
        if self.own_rows.len() >= MAX_OWN_ROWS && !self.own_rows.contains_key(&access) {
            self.own_lost += 1;
            return;
        }
        let now = clock::date(Duration::ZERO);
        add(&mut self.own_rows, access, Seen { first: now, last: now, count: 1 });
    }

    /// Whether there is something that the file lacks.
    pub fn is_stale(&self, totals: &FlowTotals) -> bool {
        self.has_new_rows || self.written.unwrap_or(0) != totals.flows
    }

    pub fn has_file(&self) -> bool {
        self.written.is_some()
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_write
    }

    /// Replaces the file. `totals` must have been read before `flows`.
    pub fn write(
        &mut self,
        policy: Network,
        totals: &FlowTotals,
        flows: Vec<CountedFlow>,
    ) -> Result<()> {
        let pause = (self.own_rows.len() + flows.len()) / ROWS_A_SECOND
            + (policy.allow.len() + policy.deny.len()) / RULES_A_SECOND;
        self.next_write = Instant::now() + Duration::from_secs(pause as u64);

        let mut rows = self.own_rows.clone();
        for CountedFlow { mut access, inferred, seen } in flows {
            access.command.take_if(|_| self.omits_programs);
            if access.name.is_none() {
                access.name = self.inferred.get(&access).cloned().or_else(|| {
                    self.inferred.insert(access.clone(), inferred.clone()?);
                    inferred
                });
            }
            add(&mut rows, access, seen);
        }
        let row =
            |(access, Seen { first, last, count })| AllowedRow { time: first, access, last, count };
        let mut rows = Vec::from_iter(rows.into_iter().map(row));
        rows.sort_by_key(|row| row.time);
        let allowed = Allowed {
            version: VERSION,
            policy,
            is_partial: totals.is_partial != 0,
            lost_lookups: self.own_lost,
            lost_flows: totals.lost,
            rows,
        };
        log_file::make_directory(&log_file::directory(self.owner), self.owner)?;
        // The folder's ACL decides who may read the file.
        files::replace(&self.path, &serde_json::to_vec(&allowed)?, 0o644)?;
        (self.has_new_rows, self.written) = (false, Some(totals.flows));
        Ok(())
    }
}

/// One of the hooks' counts, in the terms of the log.
pub struct CountedFlow {
    access: Access,
    inferred: Option<DomainName>,
    seen: Seen,
}

impl CountedFlow {
    /// `infer` is asked for the name of a flow that gave none.
    pub fn new(
        key: &FlowKey,
        flow: &Flow,
        infer: impl FnOnce(SocketAddr, Protocol) -> Option<DomainName>,
    ) -> Option<Self> {
        let (to, protocol) = (key.to.socket_addr(), protocol_of(key.to.protocol)?);
        let name = (flow.name[0] != 0).then(|| server_name(&flow.name));
        let date = |nanoseconds| clock::date(clock::age(nanoseconds));
        let first = date(flow.first);
        Some(Self {
            inferred: name.is_none().then(|| infer(to, protocol)).flatten(),
            access: Access {
                kind: if protocol == Protocol::Tcp { Kind::Connect } else { Kind::Packet },
                name,
                address: Some(to.ip()).filter(|address| !address.is_unspecified()),
                port: Some(to.port()),
                protocol: Some(protocol),
                command: command(&key.program),
            },
            seen: Seen { first, last: date(flow.last).max(first), count: flow.count },
        })
    }
}

fn add(rows: &mut Rows, access: Access, more: Seen) {
    let seen = rows.entry(access).or_insert(Seen { count: 0, ..more });
    (seen.first, seen.last) = (seen.first.min(more.first), seen.last.max(more.last));
    seen.count += more.count;
}
