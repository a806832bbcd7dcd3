//! `agentboxctl watch`. Shows denials as they are logged, and allows one at the press of a key. It
//! reads the log, so no sandbox waits for the user's answer.

use std::{
    collections::HashSet,
    io::{self, IsTerminal, Read, Write},
    thread,
    time::{Duration, Instant},
};

use agentbox_api::{
    SandboxId, SandboxName,
    log::{Entry, Filter, show},
};
use agentbox_policies::{Reason, Rule};
use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::mpsc;

use crate::{
    daemon,
    learn::suggest,
    log, policy_flags, signals,
    terminal::{InputMode, say},
};

const KEYS: &[u8] = b"123456789abcdefghijkmnoprstuvwxyz";
const QUIT: u8 = b'q';
/// How long a key keeps its rule. Otherwise a sandbox could flood the log to change what a key
/// allows just before the user presses it.
const KEY_LIFE: Duration = Duration::from_secs(60);
/// Recent denials are shown too, since people start to watch after something has gone wrong.
const LOOK_BACK: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name or id [default: all of yours]
    sandbox: Option<String>,
}

#[derive(Clone, PartialEq)]
struct Offer {
    id: SandboxId,
    name: SandboxName,
    rule: Rule,
}

/// What each key in use allows, and when that was last shown.
#[derive(Default)]
struct Offers(Vec<(Offer, Instant)>);

impl Offers {
    fn key_for(&mut self, offer: Offer, now: Instant) -> Option<u8> {
        let slot = match self.0.iter().position(|(known, _)| *known == offer) {
            Some(slot) => slot,
            None if self.0.len() < KEYS.len() => {
                self.0.push((offer.clone(), now));
                self.0.len() - 1
            }
            None => {
                let (slot, (_, shown)) =
                    self.0.iter().enumerate().min_by_key(|(_, held)| held.1)?;
                (now - *shown >= KEY_LIFE).then_some(slot)?
            }
        };
        self.0[slot] = (offer, now);
        Some(KEYS[slot])
    }

    fn get(&self, key: u8) -> Option<&Offer> {
        self.0.get(KEYS.iter().position(|&known| known == key)?).map(|(offer, _)| offer)
    }
}

pub async fn main(args: Args) -> Result<()> {
    let began = Timestamp::now();
    let daemon = daemon::connect().await?;
    let running: HashSet<_> =
        daemon.list().await.map_err(daemon::explain)?.into_iter().map(|status| status.id).collect();
    let sandbox = match &args.sandbox {
        Some(sandbox) => Some(daemon::find(&daemon, sandbox).await?.id.into()),
        None => None,
    };
    let filter = Filter { sandbox, since: Some(began - LOOK_BACK), ..Filter::default() };
    let mut log = log::visible(filter).following();

    let mut signals = signals::catch()?;
    let _mode = io::stdin().is_terminal().then(InputMode::keys).transpose()?;
    let mut keys = read_keys();
    let mut offers = Offers::default();
    let mut poll = tokio::time::interval(log::POLL_INTERVAL);
    poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    say("watching for denials; press the key shown to allow one, or q to quit");
    loop {
        tokio::select! {
            _ = poll.tick() => log.read_new(|entry| {
                let current = entry.time >= began || running.contains(&entry.id);
                if current && entry.reason != Some(Reason::SearchSuffix) {
                    present(&entry, &mut offers)?;
                }
                anyhow::Ok(())
            })?,
            Some(key) = keys.recv() => match offers.get(key) {
                Some(offer) => accept(offer).await.unwrap_or_else(say),
                None if key == QUIT => return Ok(()),
                None => {}
            },
            Some(caught) = signals.recv() => if caught.number != libc::SIGWINCH {
                return Ok(());
            },
        }
    }
}

fn read_keys() -> mpsc::Receiver<u8> {
    let (sender, receiver) = mpsc::channel(16);
    thread::spawn(move || {
        let mut buffer = [0; 64];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
            // More than one key at a time is a paste or a special key, such as `ESC [ 3 ~`.
            if let [key] = *buffer[..length].trim_ascii_end() {
                let _ = sender.blocking_send(key);
            }
        }
    });
    receiver
}

fn present(entry: &Entry, offers: &mut Offers) -> io::Result<()> {
    let out = &mut io::stdout().lock();
    show::text(out, entry)?;
    let plain = || suggest::destination(entry).as_ref().and_then(suggest::rule);
    let Some(rule) = suggest::request_rule(entry).or_else(plain) else {
        return Ok(());
    };
    let offer = Offer { id: entry.id.clone(), name: entry.sandbox.clone(), rule: rule.clone() };
    match offers.key_for(offer, Instant::now()) {
        Some(key) => writeln!(out, "    [{}] allow {rule}", char::from(key)),
        None => writeln!(out, "    no key is free: agentboxctl allow {} '{rule}'", entry.sandbox),
    }
}

async fn accept(Offer { id, name, rule }: &Offer) -> Result<()> {
    policy_flags::warn(rule);
    let daemon = daemon::connect().await?;
    daemon.allow(id.as_str(), &rule.to_string(), 0).await.map_err(daemon::explain)?;
    Ok(writeln!(io::stdout(), "{name}: {rule} is allowed")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(host: usize) -> Offer {
        let rule = format!("h{host}.test").parse().unwrap();
        Offer { id: [0; 6].into(), name: "box".parse().unwrap(), rule }
    }

    #[test]
    fn a_flood_cannot_change_what_a_key_that_was_just_shown_allows() {
        let (mut offers, now) = (Offers::default(), Instant::now());
        let key = offers.key_for(offer(0), now).unwrap();
        let given = (1..1000).filter_map(|host| offers.key_for(offer(host), now)).count();
        assert_eq!(given, KEYS.len() - 1);
        assert!(offers.get(key) == Some(&offer(0)));
        assert_eq!(offers.key_for(offer(0), now), Some(key));
        assert!(offers.key_for(offer(1000), now + KEY_LIFE).is_some());
    }
}
