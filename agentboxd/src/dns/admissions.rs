//! Opening the addresses of answers that arrive together in one write to each wall.

use std::{mem, slice};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::{sync::oneshot, task::yield_now};

use crate::{
    policy::lookup::Addresses,
    sandbox::{Firewall, Verdicts},
};

/// One sandbox's answers that wait to be admitted.
#[derive(Default)]
pub struct Admissions(Mutex<Vec<(Addresses, oneshot::Sender<Result<Verdicts>>)>>);

impl Admissions {
    /// See [`Firewall::admit`]. If `others_wait` for the upstream, those whose responses are there
    /// get a turn first. No answer waits for one that is still to come.
    pub async fn admit(
        &self,
        firewall: &Mutex<Firewall>,
        answer: Addresses,
        others_wait: bool,
    ) -> Result<Verdicts> {
        if !others_wait || answer.addresses.is_empty() {
            return admit_alone(&mut firewall.lock(), &answer);
        }
        let (sender, verdicts) = oneshot::channel();
        self.0.lock().push((answer, sender));
        yield_now().await;
        self.commit(firewall);
        verdicts.await.context("the answer was dropped")?
    }

    fn commit(&self, firewall: &Mutex<Firewall>) {
        let (answers, senders): (Vec<_>, Vec<_>) =
            mem::take(&mut *self.0.lock()).into_iter().unzip();
        if answers.is_empty() {
            return;
        }
        let firewall = &mut firewall.lock();
        let outcomes: Vec<_> = match firewall.admit(&answers) {
            Ok(all) => all.into_iter().map(Ok).collect(),
            // One answer that a wall refuses must not fail the others.
            Err(_) => answers.iter().map(|answer| admit_alone(firewall, answer)).collect(),
        };
        // A lookup that has gone needs no verdict.
        senders.into_iter().zip(outcomes).for_each(|(sender, outcome)| drop(sender.send(outcome)));
    }
}

fn admit_alone(firewall: &mut Firewall, answer: &Addresses) -> Result<Verdicts> {
    Ok(firewall.admit(slice::from_ref(answer))?.pop().unwrap_or_default())
}
