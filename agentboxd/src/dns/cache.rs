//! One sandbox's recent responses, and its queries that are under way.
//!
//! What is kept is the upstream's response, not a verdict: each lookup is judged by the policy of
//! its moment, and renews its grants. Sandboxes share nothing, so none can time another's lookups.

use std::{
    collections::HashMap,
    mem,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use agentbox_policies::{DomainName, is_private_address};
use hickory_proto::{
    op::Message,
    rr::{RData, RecordType},
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::upstream::{HEAD_START, Response};

/// Whatever the TTL. The host's resolver forgets its answers when a VPN comes or goes, and this
/// cache is not told.
const MAX_AGE_SECONDS: u32 = 60;
/// The same for "no such name", since the name may be about to be made.
const MAX_NEGATIVE_AGE_SECONDS: u32 = 5;
/// For each of the two generations.
const MAX_BYTES: usize = 64 << 10;
/// What an entry takes besides its name and its response.
const OVERHEAD: usize = 192;
const MAX_RESPONSE_BYTES: usize = 4096;

pub type Key = (DomainName, RecordType);

#[derive(Default)]
pub struct Cache(Mutex<Entries>);

/// When `newer` is full it becomes `older`, and what was there is dropped.
#[derive(Default)]
struct Entries {
    newer: HashMap<Key, Arc<Entry>>,
    older: HashMap<Key, Arc<Entry>>,
    bytes: usize,
    /// Whose responses they are.
    servers: Vec<SocketAddr>,
}

struct Entry {
    asked: Instant,
    outcome: OnceCell<Result<Kept, String>>,
}

struct Kept {
    bytes: Box<[u8]>,
    life: Duration,
}

/// Who is asked.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub servers: &'a [SocketAddr],
    /// An engine's resolver gives containers' addresses a long TTL, and changes them at any time.
    pub is_engine: bool,
}

impl Cache {
    /// The response to a query: a kept one, that of the same query under way, or that of `ask`. A
    /// kept one comes with the time until which it stays the same.
    pub async fn get<F: Future<Output = Result<Response, String>>>(
        &self,
        key: Key,
        source: Source<'_>,
        now: Instant,
        ask: impl FnOnce() -> F,
    ) -> Result<(Message, Option<Instant>), String> {
        let entry = self.0.lock().find_or_add(&key, source.servers, now);
        let mut own = None;
        let fetch = || async {
            let fetched = ask().await.map(|Response { message, bytes }| {
                let is_kept = bytes.len() <= MAX_RESPONSE_BYTES
                    && !(source.is_engine && may_be_container(&key.0, &message));
                let life = if is_kept { life(&message, key.1) } else { Duration::ZERO };
                own = Some(message);
                Kept { bytes, life }
            });
            self.0.lock().settle(&key, fetched.as_ref().ok());
            fetched
        };
        let kept = entry.outcome.get_or_init(fetch).await.as_ref()?;
        if let Some(message) = own {
            return Ok((message, None));
        }
        let mut message = Message::from_vec(&kept.bytes).map_err(|error| error.to_string())?;
        let age = (now - entry.asked).as_secs() as u32;
        for record in message.answers.iter_mut().chain(&mut message.authorities) {
            record.ttl = record.ttl.saturating_sub(age);
        }
        let next_second = Duration::from_secs(u64::from(age) + 1);
        Ok((message, Some(entry.asked + next_second.min(kept.life))))
    }
}

impl Entries {
    fn find_or_add(&mut self, key: &Key, servers: &[SocketAddr], now: Instant) -> Arc<Entry> {
        if self.servers != servers {
            *self = Self { servers: servers.into(), ..Self::default() };
        }
        let found = self.newer.get(key).or_else(|| self.older.get(key));
        if let Some(entry) = found.filter(|entry| entry.is_usable(now)) {
            return entry.clone();
        }
        self.spend(OVERHEAD + key.0.as_str().len());
        let entry = Arc::new(Entry { asked: now, outcome: OnceCell::new() });
        self.newer.insert(key.clone(), entry.clone());
        entry
    }

    /// Counts a response that is to be kept, and forgets any other.
    fn settle(&mut self, key: &Key, kept: Option<&Kept>) {
        match kept.filter(|kept| !kept.life.is_zero()) {
            Some(kept) => self.spend(kept.bytes.len()),
            None => drop((self.newer.remove(key), self.older.remove(key))),
        }
    }

    fn spend(&mut self, bytes: usize) {
        if self.bytes + bytes > MAX_BYTES {
            mem::swap(&mut self.older, &mut self.newer);
            self.newer.clear();
            self.bytes = 0;
        }
        self.bytes += bytes;
    }
}

impl Entry {
    fn is_usable(&self, now: Instant) -> bool {
        let life = match self.outcome.get() {
            // Later than this it is a client's retry, and the first query may have been lost.
            None => HEAD_START,
            Some(outcome) => outcome.as_ref().map_or(Duration::ZERO, |kept| kept.life),
        };
        now - self.asked < life
    }
}

/// For how long a response may be given again. That a record is missing is kept only with an SOA,
/// as RFC 2308 has it.
fn life(response: &Message, wanted: RecordType) -> Duration {
    let negative = response.authorities.iter().find_map(|record| match &record.data {
        RData::SOA(soa) => Some(record.ttl.min(soa.minimum).min(MAX_NEGATIVE_AGE_SECONDS)),
        _ => None,
    });
    if negative.is_none() && response.answers.iter().all(|it| it.record_type() != wanted) {
        return Duration::ZERO;
    }
    let ttls = response.answers.iter().map(|record| record.ttl).chain(negative);
    Duration::from_secs(ttls.min().unwrap_or(0).min(MAX_AGE_SECONDS).into())
}

fn may_be_container(name: &DomainName, response: &Message) -> bool {
    let mut addresses = response.answers.iter().filter_map(|record| record.data.ip_addr());
    !name.looks_complete() || addresses.any(is_private_address)
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, net::IpAddr};

    use hickory_proto::{
        op::OpCode,
        rr::{
            Name, Record,
            rdata::{CNAME, SOA},
        },
    };
    use tokio::task::yield_now;

    use super::*;

    const HOST: Source<'static> = Source { servers: &[], is_engine: false };
    const SECOND: Duration = Duration::from_secs(1);

    /// A cache with a clock and an upstream.
    struct Rig {
        cache: Cache,
        now: Instant,
        asked: Cell<usize>,
    }

    impl Rig {
        fn new() -> Self {
            Self { cache: Cache::default(), now: Instant::now(), asked: Cell::new(0) }
        }

        async fn get(&self, name: &str, source: Source<'_>, message: &Message) -> Message {
            let ask = || async {
                self.asked.set(self.asked.get() + 1);
                yield_now().await;
                Ok(Response { message: message.clone(), bytes: message.to_vec().unwrap().into() })
            };
            self.cache
                .get((name.parse().unwrap(), RecordType::A), source, self.now, ask)
                .await
                .unwrap()
                .0
        }

        /// How many seconds pass before a response is asked for again.
        async fn life(name: &str, source: Source<'_>, message: &Message) -> usize {
            let (mut rig, mut seconds) = (Self::new(), 0);
            rig.get(name, source, message).await;
            loop {
                rig.get(name, source, message).await;
                if rig.asked.get() > 1 {
                    return seconds;
                }
                rig.now += SECOND;
                seconds += 1;
            }
        }
    }

    fn response(address: &str, ttls: &[u32]) -> Message {
        let data = RData::from(address.parse::<IpAddr>().unwrap());
        let mut message = Message::response(0, OpCode::Query);
        message
            .add_answers(ttls.iter().map(|&it| Record::from_rdata(Name::root(), it, data.clone())));
        message
    }

    #[tokio::test]
    async fn a_response_lasts_for_its_least_ttl_and_a_minute_at_most() {
        for (ttls, life) in [(&[30, 7][..], 7), (&[0], 0), (&[86_400], 60), (&[], 0)] {
            assert_eq!(Rig::life("a.test", HOST, &response("192.0.2.1", ttls)).await, life);
        }
        let mut dangling = response("192.0.2.1", &[]);
        dangling.add_answer(Record::from_rdata(
            Name::root(),
            30,
            RData::CNAME(CNAME(Name::root())),
        ));
        assert_eq!(Rig::life("a.test", HOST, &dangling).await, 0);
        let soa = RData::SOA(SOA::new(Name::root(), Name::root(), 1, 1, 1, 1, 900));
        let mut missing = response("192.0.2.1", &[]);
        missing.add_authority(Record::from_rdata(Name::root(), 900, soa));
        assert_eq!(Rig::life("a.test", HOST, &missing).await, 5);
    }

    #[tokio::test]
    async fn a_containers_address_is_asked_for_each_time() {
        let engine = Source { is_engine: true, ..HOST };
        let (private, public) = (response("172.18.0.2", &[30]), response("192.0.2.1", &[30]));
        assert_eq!(Rig::life("db", engine, &public).await, 0);
        assert_eq!(Rig::life("db.test", engine, &private).await, 0);
        assert_eq!(Rig::life("a.test", engine, &public).await, 30);
    }

    #[tokio::test]
    async fn a_kept_response_has_the_ttl_that_is_left_until_the_servers_change() {
        let (mut rig, message) = (Rig::new(), response("192.0.2.1", &[30]));
        rig.get("a.test", HOST, &message).await;
        rig.now += 12 * SECOND;
        assert_eq!(rig.get("a.test", HOST, &message).await.answers[0].ttl, 18);
        let vpn = Source { servers: &["10.8.0.1:53".parse().unwrap()], ..HOST };
        assert_eq!(rig.get("a.test", vpn, &message).await.answers[0].ttl, 30);
    }

    #[tokio::test]
    async fn queries_at_once_share_one_response_even_if_it_is_not_kept() {
        let (rig, message) = (Rig::new(), response("192.0.2.1", &[0]));
        let all =
            futures_util::future::join_all([(); 9].map(|()| rig.get("a.test", HOST, &message)));
        assert!(all.await.iter().all(|it| it.answers == message.answers));
        assert_eq!(rig.asked.get(), 1);
    }

    #[tokio::test]
    async fn many_names_take_bounded_room() {
        let (rig, message) = (Rig::new(), response("192.0.2.1", &[60]));
        for number in 0..3000 {
            rig.get(&format!("n{number}.test"), HOST, &message).await;
        }
        let entries = rig.cache.0.lock();
        assert!(entries.newer.len() + entries.older.len() <= 2 * MAX_BYTES / OVERHEAD);
    }
}
