//! Slows a sandbox that asks without pause, so that the daemon's one thread is free for the others.
//! While no other asks, there is nobody to slow it for.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::host::cgroup::CgroupId;

/// More than a package manager asks for at once.
const BURST: u32 = 1024;
/// The queries that a client sends together for one name.
const ONE_LOOKUP: u32 = 4;
const INTERVAL: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_millis(100);

/// How long after its last lookup a sandbox counts as a neighbour.
const COMPANY: Duration = Duration::from_secs(10);

/// The last two sandboxes to ask, the latest first.
static ASKERS: Mutex<[Option<(CgroupId, Instant)>; 2]> = Mutex::new([None; 2]);

fn has_company(sandbox: CgroupId) -> bool {
    let [latest, other] = &mut *ASKERS.lock();
    if let Some(before) = latest.replace((sandbox, Instant::now())).filter(|it| it.0 != sandbox) {
        *other = Some(before);
    }
    other.is_some_and(|(_, time)| time.elapsed() < COMPANY)
}

#[derive(Default)]
pub struct Pace {
    in_a_row: u32,
    latest: Option<Instant>,
}

impl Pace {
    /// The sandbox has had all its answers before asking again.
    pub fn note_patience(&mut self) {
        self.in_a_row = self.in_a_row.saturating_sub(ONE_LOOKUP);
    }

    /// Counts a request, and waits if it is part of a flood.
    pub async fn count(&mut self, sandbox: CgroupId) {
        let has_company = has_company(sandbox);
        if self.latest.is_some_and(|latest| latest.elapsed() > PAUSE) {
            self.in_a_row = 0;
        }
        if self.in_a_row < BURST {
            self.in_a_row += 1;
        } else if has_company {
            sleep(INTERVAL).await;
        }
        self.latest = Some(Instant::now());
    }
}
