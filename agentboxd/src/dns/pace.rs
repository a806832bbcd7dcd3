//! Slows a sandbox that asks without pause, so that the daemon's one thread is free for the others.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// More than a package manager asks for at once.
const BURST: u32 = 1024;
/// The queries that a client sends together for one name.
const ONE_LOOKUP: u32 = 4;
const INTERVAL: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_millis(100);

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
    pub async fn count(&mut self) {
        if self.latest.is_some_and(|latest| latest.elapsed() > PAUSE) {
            self.in_a_row = 0;
        }
        if self.in_a_row < BURST {
            self.in_a_row += 1;
        } else {
            sleep(INTERVAL).await;
        }
        self.latest = Some(Instant::now());
    }
}
