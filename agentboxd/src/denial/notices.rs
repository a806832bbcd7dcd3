//! The queue of work for a sandbox's holder: lines to write to the stderr of denied processes, and
//! listeners to relay. The holder does this with its user's rights, so that root need not.

use std::{
    collections::{HashSet, VecDeque},
    hash::{BuildHasher, RandomState},
    os::fd::OwnedFd,
    time::Duration,
};

use agentbox_api::{Notice, NoticeKind};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::{JoinHandle, spawn_blocking},
};

use super::event::Denial;
use crate::{host::process::Process, kernel::hooks::MAX_HOLD};

const MAX_LINES: usize = 128;
const MAX_SEEN: usize = 4096;
const MAX_LISTENERS: usize = 256;
/// Under gVisor the init must first find the process. A denied connect is not held this long.
const MAX_HOLD_FOR_INIT: Duration = Duration::from_millis(500);

/// Where a line goes.
#[derive(Clone, Copy)]
pub enum Recipient {
    /// This descriptor of this process.
    Descriptor(Process, i32),
    /// The sandbox's own stderr.
    Sandbox,
    /// The init has written it, so the holder only hears of it.
    Nobody,
}

#[derive(Default)]
pub struct NoticeQueue {
    queue: Mutex<Queue>,
    work: Notify,
    /// How many lines the holder has dealt with.
    written: watch::Sender<u64>,
    /// Held by the one call of [`Self::next`] that is under way.
    in_flight: tokio::sync::Mutex<InFlight>,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<(Recipient, String)>,
    /// The lines so far, and those that are expected.
    queued: u64,
    expected: usize,
    listeners: VecDeque<(NoticeKind, u16, Vec<OwnedFd>)>,
    /// Hashes of each process with a denial for which it has had a line.
    seen: HashSet<u64>,
    hasher: RandomState,
    closed: bool,
}

/// The stderr that was last handed over. The sandbox chose it, and can make the last `close` of it
/// block, as with a lingering socket. So a copy is kept, to be closed on another thread.
#[derive(Default)]
struct InFlight {
    line: Option<Option<OwnedFd>>,
    closing: Option<JoinHandle<()>>,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if let Some(Some(stderr)) = self.line.take() {
            spawn_blocking(|| drop(stderr));
        }
    }
}

impl NoticeQueue {
    /// Queues a line, unless this process has had it or the queue is full.
    pub fn push_line(&self, denial: &Denial, line: String) {
        let process = denial.process.as_ref().and_then(Process::from_hook);
        let mut queue = self.queue.lock();
        if queue.seen.len() == MAX_SEEN {
            queue.seen.clear();
        }
        let key = queue.hasher.hash_one((process, denial.subject()));
        if queue.lines.len() < MAX_LINES && queue.seen.insert(key) {
            let recipient = process.map_or(Recipient::Sandbox, |it| Recipient::Descriptor(it, 2));
            queue.lines.push_back((recipient, line));
            queue.queued += 1;
            self.work.notify_one();
        }
    }

    /// Has callers held for a line that is not known yet. [`Self::push_expected`] must follow.
    pub fn expect_line(&self) {
        let mut queue = self.queue.lock();
        queue.queued += 1;
        queue.expected += 1;
    }

    /// Queues that line, if there is one and the queue is not full.
    pub fn push_expected(&self, line: Option<(Recipient, String)>) {
        let mut queue = self.queue.lock();
        queue.expected -= 1;
        match queue.lines.len() < MAX_LINES {
            // Even an empty one, so that it is counted after those before it.
            true => queue.lines.push_back(line.unwrap_or((Recipient::Nobody, String::new()))),
            false => self.written.send_modify(|written| *written += 1),
        }
        self.work.notify_one();
    }

    /// Queues listeners, for the use that `kind` names.
    pub fn push_listeners(
        &self,
        kind: NoticeKind,
        port: u16,
        listeners: Vec<OwnedFd>,
    ) -> Result<(), String> {
        let mut queue = self.queue.lock();
        if queue.listeners.len() == MAX_LISTENERS {
            return Err("the sandbox's `agentboxctl run` does not respond; is it stopped?".into());
        }
        queue.listeners.push_back((kind, port, listeners));
        self.work.notify_one();
        Ok(())
    }

    /// Waits until the lines queued so far are written, or as long as a caller may be held.
    pub fn written(&self) -> impl Future<Output = ()> + use<> {
        let (queued, mut written) = (self.queue.lock().queued, self.written.subscribe());
        let hold = if self.queue.lock().expected > 0 { MAX_HOLD_FOR_INIT } else { MAX_HOLD };
        async move {
            drop(tokio::time::timeout(hold, written.wait_for(|&written| written >= queued)).await)
        }
    }

    pub fn is_idle(&self) -> bool {
        *self.written.borrow() >= self.queue.lock().queued
    }

    /// The next notice. Asking for it says that the previous one is done.
    /// `None` once the sandbox has ended.
    pub async fn next(&self) -> Option<Notice> {
        let mut in_flight = self.in_flight.lock().await;
        if let Some(stderr) = in_flight.line.take() {
            self.written.send_modify(|written| *written += 1);
            in_flight.closing = stderr.map(|stderr| spawn_blocking(|| drop(stderr)));
        }
        if let Some(closing) = in_flight.closing.take() {
            closing.await.ok()?;
        }
        loop {
            {
                let mut queue = self.queue.lock();
                if let Some((kind, port, listeners)) = queue.listeners.pop_front() {
                    let fds = listeners.into_iter().map(Into::into).collect();
                    return Some(Notice { kind, line: String::new(), port, fds });
                }
                while queue.lines.front().is_some_and(|(_, line)| line.is_empty()) {
                    queue.lines.pop_front();
                    self.written.send_modify(|written| *written += 1);
                }
                if let Some((recipient, line)) = queue.lines.pop_front() {
                    let (kind, stderr) = match recipient {
                        Recipient::Descriptor(process, number) => {
                            (NoticeKind::Denial, process.descriptor(number).ok())
                        }
                        Recipient::Sandbox => (NoticeKind::Denial, None),
                        Recipient::Nobody => (NoticeKind::Explained, None),
                    };
                    let stderr = in_flight.line.insert(stderr);
                    let fds = stderr.iter().flat_map(OwnedFd::try_clone).map(Into::into).collect();
                    return Some(Notice { kind, line, port: 0, fds });
                }
                if queue.closed {
                    return None;
                }
            }
            self.work.notified().await;
        }
    }

    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.work.notify_one();
    }
}
