//! The broker's D-Bus methods. [`agentbox_api::InspectionProxy`] documents them.

use std::{
    fmt::Display,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use agentbox_api::{
    Backend, Error, RefusedRequest, RequestRules, Route, RouteKind, RouteQuery,
    log::{Access, Kind},
};
use agentbox_ebpf::Process;
use agentbox_policies::{Destination, DomainName, Host, Protocol, Reason, Rule};
use anyhow::{Context, anyhow};
use rustix::net::SocketType;
use zbus::OwnedFd;

use super::ca;
use crate::{
    clock,
    denial::{Denial, command, printable},
    dns::{self, DnsContext},
    error::failed,
    policy::{Rejection, explain, route},
    sandbox::Sandbox,
    store::trust,
};

/// How long the daemon's own lookups of the inspected names are relied on.
const LOOKUP_LIFE: Duration = Duration::from_secs(60);
/// The rules that a broker sends back are short, and parsing takes the daemon's thread.
const MAX_RULE_BYTES: usize = 2048;

type Find = dyn Fn(&str) -> Result<Arc<Sandbox>, Error> + Send + Sync;

pub struct InspectionInterface {
    dns: Arc<DnsContext>,
    find: Box<Find>,
}

impl InspectionInterface {
    /// `find` gives the sandbox of a name or id, if the caller is its broker.
    pub fn new(
        dns: Arc<DnsContext>,
        find: impl Fn(&str) -> Result<Arc<Sandbox>, Error> + Send + Sync + 'static,
    ) -> Self {
        Self { dns, find: Box::new(find) }
    }

    /// An address rule must not be a way to an inspected site that the sandbox never looked up.
    async fn decide(
        &self,
        sandbox: &Arc<Sandbox>,
        server: SocketAddr,
        name: Option<&DomainName>,
    ) -> Result<RouteKind, Rejection> {
        let decide = || route::decide(&sandbox.firewall.lock().inputs(), server, name);
        let kind = decide()?;
        if kind != RouteKind::Unchecked {
            return Ok(kind);
        }
        let is_known = || sandbox.inspection.lock().addresses.contains(&server.ip());
        let looked_up = sandbox.inspection.lock().looked_up.clone();
        let mut looked_up = looked_up.lock().await;
        if is_known() || looked_up.is_none_or(|time| time.elapsed() > LOOKUP_LIFE) {
            let names = route::names_to_look_up(&sandbox.firewall.lock().inputs());
            dns::bind_names(&self.dns, sandbox, &names).await;
            *looked_up = Some(Instant::now());
            let found = route::addresses_of(&sandbox.firewall.lock().inputs(), &names);
            // After an outage there may be none, and then the earlier ones stand.
            if !found.is_empty() {
                sandbox.inspection.lock().addresses = found;
            }
        }
        let (kind, is_known) = (decide()?, is_known());
        let firewall = sandbox.firewall.lock();
        match kind == RouteKind::Unchecked
            && is_known
            && !route::is_bound(&firewall.inputs(), server.ip())
        {
            true => Err(explain::server_name(&firewall.inputs(), server, name.cloned())),
            false => Ok(kind),
        }
    }
}

#[zbus::interface(name = "org.agentbox.Inspection1")]
impl InspectionInterface {
    async fn claim(&self, sandbox: &str, client: &str) -> Result<String, Error> {
        let sandbox = (self.find)(sandbox)?;
        let maps = sandbox.firewall.lock().walls.maps().clone();
        let server = maps.lock().inspectors.claim(sandbox.cgroup.id, parse(client)?);
        let unknown =
            || Error::NotPermitted("the hooks led no such connection to the broker".into());
        Ok(server.ok_or_else(unknown)?.to_string())
    }

    async fn route(&self, sandbox: &str, query: RouteQuery) -> Result<Route, Error> {
        let found = (self.find)(sandbox)?;
        let server: SocketAddr = parse(&query.server)?;
        let name = query.name.as_deref().map(parse::<DomainName>).transpose()?;
        let decision = self.decide(&found, server, name.as_ref()).await;
        // Found again, since it may have been removed meanwhile.
        let sandbox = (self.find)(sandbox)?;
        let process = client(&sandbox, &query.client)?;
        let (port, protocol) = (Some(server.port()), Some(Protocol::Tcp));
        let kind = match decision {
            Ok(kind) => kind,
            Err(_) if query.is_quiet => return Err(Error::Denied(String::new())),
            Err(rejection) => {
                let denial = Denial::from_rejection(Kind::Name, rejection);
                let line = explain(&sandbox, &Denial { port, protocol, process, ..denial }).await;
                return Err(Error::Denied(line));
            }
        };
        let addresses = route::addresses(&sandbox.firewall.lock().inputs(), server, name.as_ref());
        let rules =
            rules(&sandbox, name.as_ref().filter(|_| kind == RouteKind::Inspected), server.port());
        if !query.is_quiet {
            let (address, command) = (Some(server.ip()), process.and_then(|it| command(&it.name)));
            let access = Access { kind: Kind::Connect, name, address, port, protocol, command };
            sandbox.allowed.lock().count(access);
        }
        let addresses = addresses.iter().map(ToString::to_string).collect();
        Ok(Route { kind, addresses, is_container: sandbox.backend == Backend::Container, rules })
    }

    async fn request_rules(&self, sandbox: &str, upstream: &str) -> Result<RequestRules, Error> {
        let Destination { host, port, .. } = parse(upstream)?;
        let name = if let Host::Name(name) = &host { Some(name) } else { None };
        Ok(rules(&*(self.find)(sandbox)?, name, port.unwrap_or_default()))
    }

    async fn watch_policy(&self, sandbox: &str) -> Result<OwnedFd, Error> {
        let pipe = (self.find)(sandbox)?.inspection.lock().watch();
        Ok(pipe.map_err(|error| failed(error.into()))?.into())
    }

    async fn certificate(&self, sandbox: &str, name: &str) -> Result<(Vec<u8>, Vec<u8>), Error> {
        let (sandbox, name) = ((self.find)(sandbox)?, parse(name)?);
        if sandbox.firewall.lock().policy().inspected(&name, clock::now()).is_empty() {
            return Err(Error::Invalid(format!("{name} is not inspected")));
        }
        ca::authority(&sandbox).and_then(|authority| authority.issue(&name)).map_err(failed)
    }

    async fn trusted_roots(&self, sandbox: &str) -> Result<Vec<Vec<u8>>, Error> {
        let roots = trust::read_roots(&(self.find)(sandbox)?.id).context("cannot read its bundle");
        Ok(roots.map_err(failed)?.unwrap_or_else(crate::host::roots::of_host))
    }

    async fn socket(&self, sandbox: &str, is_ipv6: bool) -> Result<OwnedFd, Error> {
        let sandbox = (self.find)(sandbox)?;
        let namespace = sandbox.namespace().filter(|_| sandbox.backend == Backend::Container);
        let namespace = namespace.ok_or_else(|| failed(anyhow!("it has no running container")))?;
        let any = if is_ipv6 {
            (Ipv6Addr::UNSPECIFIED, 0).into()
        } else {
            (Ipv4Addr::UNSPECIFIED, 0).into()
        };
        let socket = namespace.netns.socket(any, SocketType::STREAM);
        Ok(socket.map_err(|error| failed(error.into()))?.into())
    }

    async fn log_request(&self, sandbox: &str, refusal: RefusedRequest) -> Result<String, Error> {
        let sandbox = (self.find)(sandbox)?;
        let (server, reason): (SocketAddr, Reason) =
            (parse(&refusal.server)?, parse(&refusal.reason)?);
        let rule = refusal.rule.filter(|text| text.len() <= MAX_RULE_BYTES);
        let rule = rule.and_then(|text| text.parse::<Rule>().ok());
        let cause = refusal.cause.as_deref().map(printable);
        let denial = Denial {
            name: refusal.name.as_deref().map(parse).transpose()?,
            address: Some(server.ip()),
            port: Some(server.port()),
            protocol: Some(Protocol::Tcp),
            process: client(&sandbox, &refusal.client)?,
            request: Some(printable(&refusal.request)),
            is_inspected: true,
            enforced: refusal.enforced,
            rule,
            cause,
            ..Denial::new(Kind::Request, reason)
        };
        if refusal.lost > 0 {
            sandbox.denials.lock().add_lost(refusal.lost.into());
        }
        Ok(explain(&sandbox, &denial).await)
    }
}

/// Without a name there are none.
fn rules(sandbox: &Sandbox, name: Option<&DomainName>, port: u16) -> RequestRules {
    let firewall = sandbox.firewall.lock();
    let policy = name.map(|name| firewall.policy().for_requests(name, port, clock::now()));
    let end = firewall.policy().next_change.map(|moment| Duration::from_secs(moment.0.into()));
    let left = end.map(|end| end.saturating_sub(clock::since_boot()).as_millis() as u64);
    RequestRules::new(&policy.unwrap_or_default(), left)
}

/// Logs a denial, and returns its line once the process has had it.
async fn explain(sandbox: &Sandbox, denial: &Denial) -> String {
    sandbox.deny(denial);
    let Some(line) = sandbox.denials.lock().line(denial) else { return String::new() };
    sandbox.notices.written().await;
    line
}

fn client(sandbox: &Sandbox, address: &str) -> Result<Option<Process>, Error> {
    let maps = sandbox.firewall.lock().walls.maps().clone();
    Ok(maps.lock().inspectors.process(sandbox.cgroup.id, parse(address)?))
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, Error> {
    text.parse().map_err(|error: T::Err| Error::Invalid(error.to_string()))
}
