//! The daemon's verdict on one connection and the name that it asks for, kept current.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, Weak},
};

use agentbox_api::{Error, RouteKind, RouteQuery};
use agentbox_policies::{DomainName, RequestPolicy, RequestRefusal, http::Request};
use tokio::sync::watch;

use super::upstream::Server;
use crate::{daemon::DaemonClient, validity::Validity};

/// A connection as the sandbox made it.
#[derive(Clone, Copy)]
pub struct Ends {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

pub struct Site {
    pub name: Option<DomainName>,
    pub kind: RouteKind,
    pub server: Server,
    /// `None` if it is not inspected.
    pub rules: Option<RequestPolicy>,
    validity: Validity,
}

impl Site {
    /// Unless it `is_quiet`, the daemon logs its verdict.
    pub async fn ask(
        daemon: &DaemonClient,
        ends: Ends,
        name: Option<&DomainName>,
        is_quiet: bool,
    ) -> Result<Self, Error> {
        let (client, server) = (ends.client.to_string(), ends.server.to_string());
        let query = RouteQuery { client, server, name: name.map(ToString::to_string), is_quiet };
        let validity = daemon.validity().await?;
        let route = daemon.inspection().await?.route(daemon.sandbox(), &query).await?;
        let rules = (route.kind == RouteKind::Inspected).then(|| route.rules.parse()).transpose();
        let addresses = route.addresses.iter().filter_map(|address| address.parse().ok()).collect();
        Ok(Self {
            name: name.cloned(),
            kind: route.kind,
            server: Server {
                addresses,
                port: ends.server.port(),
                is_container: route.is_container,
            },
            rules: rules.map_err(|error| Error::Failed(error.to_string()))?,
            validity: validity.for_at_most(route.rules.milliseconds),
        })
    }

    /// Whether a request may go on, if only because of audit mode.
    fn lets_pass(&self, request: &Request) -> bool {
        self.rules.as_ref().is_none_or(|rules| match rules.judge(request) {
            Err(RequestRefusal::Unlisted) => rules.is_audit,
            verdict => verdict.is_ok(),
        })
    }
}

/// The site that a connection is using, and its requests that are under way.
pub struct CurrentSite {
    daemon: Arc<DaemonClient>,
    ends: Ends,
    site: watch::Sender<Arc<Site>>,
    requests: Mutex<Vec<Weak<Request>>>,
}

impl CurrentSite {
    pub fn new(daemon: Arc<DaemonClient>, ends: Ends, site: Site) -> Self {
        Self { daemon, ends, site: watch::Sender::new(Arc::new(site)), requests: Mutex::default() }
    }

    pub fn get(&self) -> Arc<Site> {
        self.site.borrow().clone()
    }

    /// The verdict for a request to `name`. Plain HTTP can ask for another name each time.
    pub async fn for_name(&self, name: &DomainName) -> Result<Arc<Site>, Error> {
        let known = Some(self.get()).filter(|site| site.name.as_ref() == Some(name));
        if let Some(site) = known.as_ref().filter(|site| site.validity.is_current()) {
            return Ok(site.clone());
        }
        let ask = || Site::ask(&self.daemon, self.ends, Some(name), false);
        let answer = match (ask().await, known) {
            (Err(Error::ZBus(_)), Some(last)) if !last.validity.has_lapsed() => return Ok(last),
            (Err(Error::ZBus(_)), _) => self.daemon.across_restart(ask).await,
            (answer, _) => answer,
        };
        let site = Arc::new(answer?);
        self.site.send_replace(site.clone());
        Ok(site)
    }

    /// Has a request judged again at each change of policy, for as long as the result is kept.
    pub fn track(&self, request: Request) -> Arc<Request> {
        let (request, mut requests) = (Arc::new(request), self.requests.lock().unwrap());
        requests.retain(|earlier| earlier.strong_count() > 0);
        requests.push(Arc::downgrade(&request));
        request
    }

    /// Returns once the connection has to be cut. `may_go_on` says whether it can still be served
    /// as it is now.
    pub async fn until_forbidden(&self, may_go_on: impl Fn(RouteKind) -> bool) {
        let mut sites = self.site.subscribe();
        loop {
            let site = sites.borrow_and_update().clone();
            let requests =
                Vec::from_iter(self.requests.lock().unwrap().iter().flat_map(Weak::upgrade));
            if !may_go_on(site.kind) || !requests.into_iter().all(|it| site.lets_pass(&it)) {
                return;
            }
            tokio::select! {
                biased;
                _ = sites.changed() => {}
                next = self.successor(&site) => match next {
                    Some(next) => drop(self.site.send_replace(Arc::new(next))),
                    None => return,
                },
            }
        }
    }

    /// While the daemon is down its last verdict stands, as the kernel keeps its last grants.
    async fn successor(&self, site: &Site) -> Option<Site> {
        site.validity.ended().await;
        let mut restarts = self.daemon.restarts();
        loop {
            match Site::ask(&self.daemon, self.ends, site.name.as_ref(), true).await {
                Err(error) if error.is_timeout() && !site.validity.has_lapsed() => {}
                Err(Error::ZBus(_)) => tokio::select! {
                    restarted = restarts.changed() => restarted.ok()?,
                    () = site.validity.lapsed() => return None,
                },
                answer => return answer.ok(),
            }
        }
    }
}
