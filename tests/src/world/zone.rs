//! What a lab resolver answers.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use hickory_proto::op::{Edns, Message, ResponseCode};
use hickory_proto::rr::rdata::{CNAME, NS};
use hickory_proto::rr::{Name, RData, Record, RecordType};

use crate::addresses::numbered;

/// The TTL of every record, in seconds, unless a test sets another.
pub(super) const DEFAULT_TTL: u32 = 1;

/// How the resolver treats one name.
#[derive(Clone, Debug)]
pub enum Entry {
    /// Answers with those of the records that have the type asked for.
    Records(Vec<RData>),
    /// Answers with a CNAME and the target's own answer.
    Alias(&'static str),
    /// Answers with a CNAME alone, which leaves the client to ask for the target.
    BareAlias(&'static str),
    /// Never answers.
    Silent,
    /// Answers with a message that ends in the middle of a record.
    Garbled(IpAddr),
    /// Answers with an address, and adds unrelated records to every section.
    Padded {
        /// The answer.
        address: IpAddr,
        /// The name that the other records are about.
        stranger: &'static str,
        /// The address in them.
        at: IpAddr,
    },
}

/// The entries. Without one, `n<number>.example.test` has its [`numbered`] address.
#[derive(Default)]
pub(super) struct Zone {
    pub(super) entries: HashMap<String, Entry>,
    pub(super) ttls: HashMap<String, u32>,
    /// When each of the entries was last given.
    pub(super) answered: HashMap<String, Instant>,
    pub(super) delays: HashMap<String, Duration>,
}

impl Zone {
    /// The reply to `request`, which has a question, in at most `limit` bytes.
    pub(super) fn reply(&mut self, request: &Message, limit: u16) -> Option<Vec<u8>> {
        let question = &request.queries[0];
        let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
        reply.metadata.recursion_desired = request.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.add_query(question.clone());
        if request.edns.is_some() {
            reply.edns.insert(Edns::new()).set_max_payload(4096);
        }
        self.resolve(&question.name, question.query_type, &mut reply)?;

        let mut bytes = reply.to_vec().expect("the reply is well formed");
        if bytes.len() > limit.into() {
            bytes = reply.truncate().to_vec().expect("the reply is well formed");
        }
        if let Some(Entry::Garbled(_)) = self.entries.get(&key(&question.name)) {
            let answer_count = 7;
            bytes[answer_count] += 1;
            bytes.extend([0xc0, 0x0c, 0x00]);
        }
        Some(bytes)
    }

    fn resolve(&mut self, name: &Name, kind: RecordType, reply: &mut Message) -> Option<()> {
        let key = key(name);
        let ttl = self.ttls.get(&key).copied().unwrap_or(DEFAULT_TTL);
        if self.entries.contains_key(&key) {
            self.answered.insert(key.clone(), Instant::now());
        }
        let record = |data| Record::from_rdata(name.clone(), ttl, data);
        match self.entries.get(&key).cloned().or_else(|| numbered_entry(&key)) {
            None => reply.metadata.response_code = ResponseCode::NXDomain,
            Some(Entry::Silent) => return None,
            Some(Entry::Garbled(address)) => reply.answers.push(record(address.into())),
            Some(Entry::Padded { address, stranger, at }) => {
                let stranger = Name::from_ascii(format!("{stranger}.")).expect("a valid name");
                let unrelated = Record::from_rdata(stranger.clone(), ttl, at.into());
                reply.answers.extend([unrelated.clone(), record(address.into())]);
                reply.authorities.extend([unrelated.clone(), record(RData::NS(NS(stranger)))]);
                reply.additionals.extend([unrelated, record(at.into())]);
            }
            Some(Entry::Records(records)) => {
                let matching = records.into_iter().filter(|data| data.record_type() == kind);
                reply.answers.extend(matching.map(record));
            }
            Some(entry @ (Entry::Alias(target) | Entry::BareAlias(target))) => {
                let target = Name::from_ascii(format!("{target}.")).expect("a valid target");
                reply.answers.push(record(RData::CNAME(CNAME(target.clone()))));
                if matches!(entry, Entry::Alias(_)) {
                    self.resolve(&target, kind, reply)?;
                }
            }
        }
        Some(())
    }
}

/// A name as tests write it: lower case, without the final dot.
pub(super) fn key(name: &Name) -> String {
    name.to_lowercase().to_ascii().trim_end_matches('.').to_owned()
}

fn numbered_entry(name: &str) -> Option<Entry> {
    let number = name.strip_prefix('n')?.strip_suffix(".example.test")?.parse().ok()?;
    Some(Entry::Records(vec![numbered(number).into()]))
}
