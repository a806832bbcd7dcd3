//! One lookup, from the query's bytes to the reply's.

use std::{sync::Arc, time::Instant};

use agentbox_api::{Backend, log::Kind};
use agentbox_ebpf::Process;
use agentbox_policies::{DomainName, Protocol, Reason};
use hickory_proto::{op::ResponseCode, rr::RecordType};

use super::{
    answer::Answer,
    cache::Source,
    local_names,
    message::{ExtendedError, Question, Reply},
    pod_search,
    repeats::Repeat,
    resolver::Resolver,
    upstream::{self, Upstream},
};
use crate::{
    clock,
    denial::Denial,
    policy::{CnameChain, Rejection, lookup::Addresses},
    sandbox::Sandbox,
};

const MAX_SERVICES: usize = 8;

/// The query came from this process and port. `None` if the bytes deserve no reply.
pub async fn resolve(
    resolver: &Resolver,
    query: &[u8],
    (process, source_port): (Process, u16),
    transport: Protocol,
) -> Option<Vec<u8>> {
    let sandbox = &*resolver.sandbox;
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
    resolver.count_lookup();
    let (conditions, upstream) = (resolver.conditions(), resolver.upstream());
    let stems =
        upstream.conf.search.iter().filter_map(|it| question.name.strip_suffix(it)).collect();
    let mut lookup = Lookup {
        sandbox,
        question: &question,
        stems,
        resolver,
        upstream,
        process,
        source_port,
        denied: false,
        from_cache: None,
    };
    let reply = lookup.reply().await.unwrap_or_else(|refusal| refusal);
    if lookup.denied {
        // The caller waits for the answer anyway, so it cannot exit before it has its line.
        sandbox.notices.written().await;
    }
    let reply = question.answer(reply, transport)?;
    let is_plain = transport == Protocol::Udp && !lookup.denied;
    if let Some((until, chains)) = lookup.from_cache.filter(|_| is_plain) {
        let (query, reply) = (query.into(), reply.as_slice().into());
        resolver.repeats.lock().add(Repeat { query, reply, conditions, until, chains });
    }
    Some(reply)
}

struct Lookup<'a> {
    sandbox: &'a Sandbox,
    question: &'a Question,
    /// The names that the program may have asked for, before a search domain was appended.
    stems: Vec<DomainName>,
    resolver: &'a Resolver,
    upstream: Upstream,
    process: Process,
    source_port: u16,
    denied: bool,
    /// If the cache had the response: until when it stays the same, and what allowed the name.
    from_cache: Option<(Instant, Vec<CnameChain>)>,
}

impl Lookup<'_> {
    /// The error is the reply to a lookup that ends early.
    async fn reply(&mut self) -> Result<Reply, Reply> {
        let Question { name, query, .. } = self.question;
        if local_names::is_localhost(name) {
            return Ok(local_names::loopback(self.question, true));
        }
        if let Some(reply) = self.answer_for_host()? {
            return Ok(reply);
        }
        let checked = self.sandbox.firewall.lock().check_name(name, &self.stems);
        let chains = match checked {
            Ok(chains) => chains,
            Err(rejection) => return self.deny_name(rejection).map(|()| Reply::default()),
        };
        let unlisted = self.sandbox.is_audited().then(|| self.audit(name, &self.stems)).flatten();
        let is_listed = unlisted.is_none();
        unlisted.into_iter().try_for_each(|rejection| self.deny_name(rejection))?;
        match query.query_type {
            RecordType::AXFR | RecordType::IXFR => return Ok(code(ResponseCode::NotImp)),
            // No client needs an unknown type, and its number would carry 16 bits out of the sandbox.
            RecordType::Unknown(_) => return Ok(Reply::default()),
            _ => {}
        }

        self.resolver.count_allowed(&chains, &self.process);
        let (resolver, upstream) = (self.resolver, &self.upstream);
        let under_way = resolver.under_way.clone();
        let source = Source { servers: &upstream.conf.servers, is_engine: upstream.is_engine };
        // Boxed, so that a lookup that the cache answers has a small task.
        let ask = || Box::pin(upstream::ask(upstream, query));
        let response =
            resolver.cache.get((name.clone(), query.query_type), source, Instant::now(), ask).await;
        let (response, same_until) =
            response.map_err(|cause| self.outage(ExtendedError::NetworkError, cause))?;
        self.from_cache = same_until.map(|until| (until, chains.clone()));
        let mut answer = Answer::new(query, response);
        let chains = self.follow(chains, &mut answer)?;
        let addresses = Addresses { chains, addresses: answer.addresses() };
        // The resolver's and this lookup's are two.
        let others_wait = Arc::strong_count(&under_way) > 2;
        let verdicts =
            resolver.admissions.admit(&self.sandbox.firewall, addresses, others_wait).await;
        let verdicts = verdicts.map_err(|error| {
            log::debug!("{}: cannot admit {name}: {error:#}", self.sandbox.name);
            self.outage(ExtendedError::Other, format!("the firewall failed ({error:#})"))
        })?;

        let released: Vec<_> =
            verdicts.iter().map(|it| it.as_ref().is_none_or(|it| !it.enforced)).collect();
        // While one address works, the lookup has not failed.
        let all_denied: Option<Vec<_>> = verdicts.into_iter().collect();
        if let Some(rejection) =
            all_denied.and_then(|all| all.into_iter().next()).filter(|it| is_listed || it.enforced)
        {
            // NXDOMAIN would make some clients discard the A records that they got as well.
            let soften = |refusal| match query.query_type {
                RecordType::AAAA => Reply { code: ResponseCode::NoError, ..refusal },
                _ => refusal,
            };
            self.deny(rejection).map_err(soften)?;
        }
        Ok(answer.release(released.into_iter()))
    }

    /// Answers with loopback for a name of this machine that no rule mentions. The sandbox's own
    /// listeners are there, and so are the host's ports that it may use.
    fn answer_for_host(&mut self) -> Result<Option<Reply>, Reply> {
        let (name, backend) = (&self.question.name, self.sandbox.backend);
        let is_host = |name| local_names::is_host(name, backend);
        if !is_host(name) && !self.stems.iter().any(is_host) {
            return Ok(None);
        }
        let unlisted = self.audit(name, &self.stems).filter(|it| it.rule.is_none());
        let Some(rejection) = unlisted else { return Ok(None) };
        if !is_host(name) && backend == Backend::Container {
            // The resolver goes on to the name as it was given.
            return Ok(Some(code(ResponseCode::NXDomain)));
        }
        // In a container a port that is not relayed is merely closed, so this is when to say why.
        let has_ports =
            !self.sandbox.firewall.lock().policy().own().host_ports(clock::now()).is_empty();
        if backend == Backend::Container && !has_ports {
            let enforced = !self.sandbox.is_audited();
            self.deny(Rejection { reason: Reason::HostPort, enforced, ..rejection })?;
        }
        Ok(Some(local_names::loopback(self.question, false)))
    }

    /// Extends each chain by the answer's aliases, and lets the client go on to them.
    fn follow(
        &mut self,
        mut chains: Vec<CnameChain>,
        answer: &mut Answer,
    ) -> Result<Vec<CnameChain>, Reply> {
        let (mut aliases, ttl) = (answer.aliases(), answer.alias_ttl());
        if let Some(target) = self.take_external_name(&mut aliases) {
            let checked = self.sandbox.firewall.lock().check_name(&target, &[]);
            chains = checked.or_else(|rejection| self.deny(rejection).map(|()| Vec::new()))?;
        }
        let chains: Vec<_> =
            chains.iter().filter_map(|chain| chain.followed_by(&aliases)).collect();
        if chains.is_empty() {
            return Err(
                self.outage(ExtendedError::Other, "its chain of aliases is too long".into())
            );
        }
        for chain in &chains {
            self.add_aliases(chain, ttl).or_else(|rejection| self.deny(rejection))?;
            for service in answer.services().chunks(1).take(MAX_SERVICES) {
                // One that is denied is reported if the client does look it up.
                chain.followed_by(service).map(|chain| self.add_aliases(&chain, ttl));
            }
        }
        Ok(chains)
    }

    /// Whoever can edit a Kubernetes Service can make it an alias of any name. So a lookup of such a
    /// Service is judged as one of the name that it leads to, which this takes off `aliases`.
    fn take_external_name(&self, aliases: &mut Vec<DomainName>) -> Option<DomainName> {
        let last = aliases.len().checked_sub(1)?;
        let services =
            self.resolver.service_domain().filter(|it| self.question.name.is_within(it))?;
        let outside = aliases.iter().position(|alias| !alias.is_within(&services));
        aliases.drain(..=outside.unwrap_or(last)).next_back()
    }

    fn add_aliases(&self, chain: &CnameChain, ttl: u32) -> Result<(), Rejection> {
        self.sandbox.firewall.lock().add_aliases(chain, ttl)
    }

    fn audit(&self, name: &DomainName, stems: &[DomainName]) -> Option<Rejection> {
        self.sandbox.firewall.lock().audit_name(name, stems)
    }

    /// Denies a name that no rule allows. Resolvers also try names with a search domain appended,
    /// such as `example.com.corp.local`. Those denials are not printed, and some are not logged.
    fn deny_name(&mut self, rejection: Rejection) -> Result<(), Reply> {
        let (name, conf) = (&self.question.name, &self.upstream.conf);
        let stems = &self.stems;
        let dots = |name: &DomainName| name.as_str().matches('.').count() as u32;
        self.resolver.note_denied(name);
        let stem_was_denied = stems.iter().any(|stem| self.resolver.was_denied(stem));
        let is_tried_later = |stem: &DomainName| dots(stem) < conf.ndots && stem.looks_complete();
        let is_allowed = |name: &DomainName| self.audit(name, &[]).is_none();
        let is_pod = self.sandbox.record.lock().pod.is_some();
        let was_denied = |name: &DomainName| self.resolver.was_denied(name);
        let for_pod = || pod_search::deserves_line(name, &conf.search, is_allowed, was_denied);
        let deserves_line = (is_pod.then(for_pod).flatten())
            .unwrap_or_else(|| !stem_was_denied && !stems.iter().any(is_tried_later));
        match stems.iter().find(|stem| is_allowed(stem)) {
            _ if rejection.rule.is_some() => self.deny(rejection),
            // The stem is allowed, so this is not worth an entry. One without a dot, which only
            // a wildcard allows here, gets an entry: it may resolve only with a search domain.
            Some(allowed) if dots(allowed) > 0 => refusal(&rejection),
            None if deserves_line => self.deny(rejection),
            _ => self.deny(Rejection { reason: Reason::SearchSuffix, ..rejection }),
        }
    }

    /// Reports a denial. The lookup goes on only in audit mode.
    fn deny(&mut self, rejection: Rejection) -> Result<(), Reply> {
        let outcome = refusal(&rejection);
        self.report(Denial::from_rejection(Kind::Dns, rejection));
        outcome
    }

    fn outage(&mut self, error: ExtendedError, cause: String) -> Reply {
        let text = format!("agentbox: {cause}; this is an outage, not a denial");
        let (name, cause) = (Some(self.question.name.clone()), Some(cause));
        self.report(Denial {
            name,
            cause,
            enforced: false,
            ..Denial::new(Kind::Dns, Reason::Outage)
        });
        Reply { extended_error: Some((error, text)), ..code(ResponseCode::ServFail) }
    }

    fn report(&mut self, denial: Denial) {
        self.denied = true;
        let query = Some(self.question.query.query_type);
        let (process, source_port) = (Some(self.process), Some(self.source_port));
        self.sandbox.deny(&Denial { process, source_port, query, ..denial });
    }
}

/// NXDOMAIN, since musl and c-ares stop searching at REFUSED. It has no SOA, so nobody caches it.
fn refusal(rejection: &Rejection) -> Result<(), Reply> {
    let text = format!(
        "agentbox: blocked by this sandbox's network policy: {}",
        rejection.reason.describe()
    );
    match rejection.enforced {
        true => Err(Reply {
            extended_error: Some((ExtendedError::Blocked, text)),
            ..code(ResponseCode::NXDomain)
        }),
        false => Ok(()),
    }
}

fn code(code: ResponseCode) -> Reply {
    Reply { code, ..Reply::default() }
}
