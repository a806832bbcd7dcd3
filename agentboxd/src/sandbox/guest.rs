//! The daemon's view of the inside of a sandbox under gVisor, which it has only through the init.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    io,
    os::fd::{BorrowedFd, OwnedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use agentbox_init::{link::Order, send_message};
use parking_lot::Mutex;
use tokio::{io::unix::AsyncFd, sync::Notify};

use crate::denial::Denial;

const MAX_WAITING: usize = 64;
const MAX_TOLD: usize = 4096;
/// Denials of unknown processes that come this close together count as one process's.
const BURST: Duration = Duration::from_millis(100);

pub type Link = Arc<AsyncFd<OwnedFd>>;

#[derive(Default)]
pub struct Guest {
    state: Mutex<State>,
    news: Notify,
}

#[derive(Default)]
struct State {
    link: Option<Link>,
    /// Denials whose processes the init is to find. Each stays here until it is logged.
    waiting: VecDeque<Denial>,
    /// When each process last had each line, by their hash.
    told: HashMap<u64, Instant>,
    hasher: RandomState,
}

impl Guest {
    pub fn set_link(&self, link: Option<Link>) {
        self.state.lock().link = link;
    }

    pub fn has_link(&self) -> bool {
        self.state.lock().link.is_some()
    }

    /// Sends an order that has no answer, without waiting.
    pub fn send(&self, order: Order, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let link = self.state.lock().link.clone().ok_or(io::ErrorKind::NotConnected)?;
        send_message(link.get_ref(), &(0_u32, order), descriptor)
    }

    /// False if there is no init to ask, or it is too far behind.
    pub(super) fn enqueue(&self, denial: &Denial) -> bool {
        let mut state = self.state.lock();
        let has_room = state.link.is_some() && state.waiting.len() < MAX_WAITING;
        state.waiting.extend(has_room.then(|| denial.clone()));
        self.news.notify_one();
        has_room
    }

    /// Waits for a denial, and leaves it in the queue.
    pub async fn oldest(&self) -> Denial {
        loop {
            if let Some(denial) = self.state.lock().waiting.front() {
                return denial.clone();
            }
            self.news.notified().await;
        }
    }

    pub fn take_oldest(&self) -> Option<Denial> {
        self.state.lock().waiting.pop_front()
    }

    /// Whether its process has not yet had the line for this denial.
    pub(super) fn is_news(&self, denial: &Denial) -> bool {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if state.told.len() == MAX_TOLD {
            state.told.clear();
        }
        let pid = denial.process.map(|process| process.pid);
        let key = state.hasher.hash_one((pid, denial.subject()));
        state.told.insert(key, now).is_none_or(|last| pid.is_none() && now - last > BURST)
    }
}
