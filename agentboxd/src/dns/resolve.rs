//! One lookup, from the query's bytes to the reply's.

use agentbox_api::log::Kind;
use agentbox_ebpf::Process;
use agentbox_policies::{DomainName, Protocol, Reason};
use hickory_proto::{
    op::ResponseCode,
    rr::{
        RData, Record, RecordType,
        rdata::{A, AAAA},
    },
};

use super::{
    answer::Answer,
    message::{Question, Reply, Why},
    upstream,
};
use crate::{
    denial::Denial,
    sandbox::{Chain, Resolver, Sandbox},
};

const MAX_SERVICES: usize = 8;

/// `None` if the bytes deserve no reply.
pub async fn resolve(
    sandbox: &Sandbox,
    query: &[u8],
    process: Process,
    transport: Protocol,
) -> Option<Vec<u8>> {
    let question = match Question::parse(query) {
        Ok(question) => question,
        Err(reply) => {
            sandbox.deny(&Denial {
                process: Some(process),
                ..Denial::new(Kind::Dns, Reason::MalformedQuery)
            });
            return reply;
        }
    };
    sandbox.lookups.add(1);
    sandbox.host.counters.lookups.add(1);
    let mut lookup = Lookup {
        sandbox,
        question: &question,
        resolver: sandbox.resolver(),
        process,
        denied: false,
    };
    let reply = lookup.reply().await.unwrap_or_else(|refusal| refusal);
    if lookup.denied {
        // The caller waits for the answer anyway, so it cannot exit before it has its line.
        sandbox.relay.written().await;
    }
    question.answer(reply, transport)
}

struct Lookup<'a> {
    sandbox: &'a Sandbox,
    question: &'a Question,
    resolver: Resolver,
    process: Process,
    denied: bool,
}

impl Lookup<'_> {
    /// The error is the reply to a lookup that ends early.
    async fn reply(&mut self) -> Result<Reply, Reply> {
        let Question { name, query, .. } = self.question;
        if let Some(reply) = localhost(self.question) {
            return Ok(reply);
        }
        let chains = match self.sandbox.chains_to(name) {
            Ok(chains) => chains,
            Err(denial) => return self.deny_name(*denial).map(|()| Reply::default()),
        };
        let objection = self.sandbox.audits().then(|| self.sandbox.objection_to(name)).flatten();
        let is_listed = objection.is_none();
        objection.into_iter().try_for_each(|denial| self.deny_name(denial))?;
        match query.query_type {
            RecordType::AXFR | RecordType::IXFR => return Ok(code(ResponseCode::NotImp)),
            // Sixteen bits of the sandbox's choosing, for which no client has a use.
            RecordType::Unknown(_) => return Ok(Reply::default()),
            _ => {}
        }

        let response = upstream::ask(&self.resolver, query).await;
        let mut answer =
            Answer::new(query, response.map_err(|cause| self.outage(Why::NetworkError, cause))?);
        let chains = self.follow(chains, &mut answer)?;
        let verdicts = self.sandbox.admit(&chains, &answer.addresses()).map_err(|error| {
            log::debug!("{}: cannot admit {name}: {error:#}", self.sandbox.name);
            self.outage(Why::Other, format!("the firewall failed ({error:#})"))
        })?;

        let released: Vec<_> =
            verdicts.iter().map(|it| it.as_ref().is_none_or(|denial| !denial.enforced)).collect();
        // While one address works, the lookup has not failed.
        let all_denied: Option<Vec<_>> = verdicts.into_iter().collect();
        if let Some(denial) =
            all_denied.and_then(|all| all.into_iter().next()).filter(|it| is_listed || it.enforced)
        {
            // NXDOMAIN would make some clients discard the A records that they got as well.
            let soften = |refusal| match query.query_type {
                RecordType::AAAA => Reply { code: ResponseCode::NoError, ..refusal },
                _ => refusal,
            };
            self.deny(denial).map_err(soften)?;
        }
        Ok(answer.release(released.into_iter()))
    }

    /// Extends each chain by the answer's aliases, and lets the client go on to them.
    fn follow(&mut self, chains: Vec<Chain>, answer: &mut Answer) -> Result<Vec<Chain>, Reply> {
        let (aliases, ttl) = (answer.aliases(), answer.alias_ttl());
        let chains: Vec<_> =
            chains.iter().filter_map(|chain| chain.followed_by(&aliases)).collect();
        if chains.is_empty() {
            return Err(self.outage(Why::Other, "its chain of aliases is too long".into()));
        }
        for chain in &chains {
            self.sandbox.follow(chain, ttl).or_else(|denial| self.deny(*denial))?;
            for service in answer.services().chunks(1).take(MAX_SERVICES) {
                // One that is denied is reported if the client does look it up.
                chain.followed_by(service).map(|chain| self.sandbox.follow(&chain, ttl));
            }
        }
        Ok(chains)
    }

    /// Denies a name that no rule allows, which may be only a resolver's try of a search domain.
    fn deny_name(&mut self, denial: Denial) -> Result<(), Reply> {
        let search = &self.resolver.conf.search;
        let stems: Vec<_> =
            search.iter().filter_map(|domain| self.question.name.strip_suffix(domain)).collect();
        let dots = |name: &DomainName| name.as_str().matches('.').count() as u32;
        let follows_its_stem = self.sandbox.note_denied(&self.question.name, &stems);
        let precedes =
            |stem: &DomainName| dots(stem) < self.resolver.conf.ndots && stem.looks_complete();
        match stems.iter().find(|stem| self.sandbox.objection_to(stem).is_none()) {
            _ if denial.rule.is_some() => self.deny(denial),
            // It tells nobody anything new. But a short name may resolve in no other way.
            Some(allowed) if dots(allowed) > 0 => refusal(&denial),
            None if !follows_its_stem && !stems.iter().any(precedes) => self.deny(denial),
            _ => self.deny(Denial { reason: Reason::SearchSuffix, ..denial }),
        }
    }

    /// Goes on only in audit mode.
    fn deny(&mut self, denial: Denial) -> Result<(), Reply> {
        let outcome = refusal(&denial);
        self.report(denial);
        outcome
    }

    fn outage(&mut self, why: Why, cause: String) -> Reply {
        let text = format!("agentbox: {cause}; this is an outage, not a denial");
        let (name, cause) = (Some(self.question.name.clone()), Some(cause));
        self.report(Denial {
            name,
            cause,
            enforced: false,
            ..Denial::new(Kind::Dns, Reason::Outage)
        });
        Reply { why: Some((why, text)), ..code(ResponseCode::ServFail) }
    }

    fn report(&mut self, denial: Denial) {
        self.denied = true;
        self.sandbox.deny(&Denial { process: Some(self.process), ..denial });
    }
}

/// NXDOMAIN, since musl and c-ares stop searching at REFUSED. It has no SOA, so nobody caches it.
fn refusal(denial: &Denial) -> Result<(), Reply> {
    let text =
        format!("agentbox: blocked by this sandbox's network policy: {}", denial.reason.describe());
    match denial.enforced {
        true => Err(Reply { why: Some((Why::Blocked, text)), ..code(ResponseCode::NXDomain) }),
        false => Ok(()),
    }
}

fn code(code: ResponseCode) -> Reply {
    Reply { code, ..Reply::default() }
}

/// `localhost` and the names below it are loopback, and are never asked of a server (RFC 6761).
fn localhost(question: &Question) -> Option<Reply> {
    let data = match question.query.query_type {
        RecordType::A => Some(RData::A(A(std::net::Ipv4Addr::LOCALHOST))),
        RecordType::AAAA => Some(RData::AAAA(AAAA(std::net::Ipv6Addr::LOCALHOST))),
        _ => None,
    };
    let record = |data| Record::from_rdata(question.query.name.clone(), 0, data);
    let reply = || Reply { answers: data.map(record).into_iter().collect(), ..Reply::default() };
    (question.name.as_str().rsplit('.').next() == Some("localhost")).then(reply)
}
