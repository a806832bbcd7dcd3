//! The denials that become Kubernetes events. Each is a write to the API server, so most do not.

use agentbox_api::{
    log::{Entry, Kind},
    pod::{Pod, PodDenial},
};
use agentbox_policies::Moment;
use parking_lot::Mutex;
use tokio::sync::mpsc;

const FOR_A_POD: Budget = Budget::new(5, 60);
const FOR_A_NODE: Budget = Budget::new(50, 5);

/// The node's denials, until its agent takes them.
pub struct PodEvents {
    budget: Mutex<Budget>,
    sender: mpsc::Sender<PodDenial>,
    receiver: tokio::sync::Mutex<mpsc::Receiver<PodDenial>>,
}

/// One pod's share of them.
pub struct PodReporter {
    pod: Pod,
    budget: Budget,
}

impl PodEvents {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel(FOR_A_NODE.burst as usize);
        Self { budget: Mutex::new(FOR_A_NODE), sender, receiver: receiver.into() }
    }

    pub async fn next(&self) -> Option<PodDenial> {
        self.receiver.lock().await.recv().await
    }
}

impl PodReporter {
    pub fn new(pod: Pod) -> Self {
        Self { pod, budget: FOR_A_POD }
    }

    /// Takes a new entry of the log, with the line that its process was given.
    pub fn report(&mut self, events: &PodEvents, entry: &Entry, line: Option<&str>, now: Moment) {
        let is_inbound = entry.kind == Kind::Inbound;
        let message = match is_inbound {
            true => entry.subject().map(|call| format!("no inbound rule admits a call to {call}")),
            false => line.map(|line| line.trim_start_matches("agentbox: ").trim_end().into()),
        };
        if let Some(message) = message.filter(|_| entry.enforced)
            && self.budget.spend(now)
            && events.budget.lock().spend(now)
        {
            let _ =
                events.sender.try_send(PodDenial { pod: self.pod.clone(), is_inbound, message });
        }
    }
}

/// A token bucket: `burst` at once, then one in so many `seconds`.
struct Budget {
    burst: u32,
    seconds: u32,
    /// When it will be full again.
    full_at: u32,
}

impl Budget {
    const fn new(burst: u32, seconds: u32) -> Self {
        Self { burst, seconds, full_at: 0 }
    }

    fn spend(&mut self, now: Moment) -> bool {
        let full_at = self.full_at.max(now.0) + self.seconds;
        let has_room = full_at - now.0 <= self.burst * self.seconds;
        if has_room {
            self.full_at = full_at;
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_has_five_events_and_then_one_a_minute() {
        let mut budget = FOR_A_POD;
        let mut granted = |now| (0..100).filter(|_| budget.spend(Moment(now))).count();
        assert_eq!([1000, 1059, 1060, 9000].map(&mut granted), [5, 0, 1, 5]);
    }
}
