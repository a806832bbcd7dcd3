//! One request on an inspected connection: it is judged, and then forwarded or refused.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use agentbox_api::{Error, RefusedRequest};
use agentbox_policies::{
    DomainName, Reason, RequestRefusal, Rule,
    http::{self, normalise_path},
};
use anyhow::{Result, anyhow};
use futures_util::{FutureExt, future::BoxFuture};
use http_body_util::{BodyExt, Full};
use hyper::{
    HeaderMap, Request, Response, StatusCode, Version,
    body::Incoming,
    header::{ACCEPT, ALT_SVC, CONTENT_TYPE, COOKIE, HOST, HeaderValue, TE},
    upgrade::{self, OnUpgrade},
};
use serde_json::json;

use super::{
    context::Context,
    head,
    site::{CurrentSite, Ends, Site},
    upstream::{Body, Upstream},
};
use crate::{
    host_key::{self, HostKey},
    key::Key,
    refusal::{drain, quote},
    rewrite,
    tasks::Tasks,
    websocket,
};

/// The requests of one connection.
pub struct Exchanges {
    /// See [`FramingWatch`](super::framing::FramingWatch).
    pub had_both_lengths: AtomicBool,
    context: Arc<Context>,
    ends: Ends,
    tls_name: Option<DomainName>,
    site: Arc<CurrentSite>,
    /// With the name that it is for.
    upstream: Mutex<Option<(DomainName, Arc<Upstream>)>>,
    websocket: Mutex<Option<BoxFuture<'static, ()>>>,
    tasks: Tasks,
}

enum Refusal {
    /// With the rule and the clause that [`RefusedRequest`] takes.
    Request(Reason, Option<Rule>, Option<String>),
    /// The daemon refused its host, and has logged this line.
    Host(String),
    Fault(anyhow::Error),
}

impl Refusal {
    fn ambiguous(cause: impl Into<String>) -> Self {
        Self::Request(Reason::AmbiguousRequest, None, Some(cause.into()))
    }
}

/// A request that is to be forwarded.
struct Admitted<'a> {
    name: DomainName,
    site: Arc<Site>,
    /// Those of its site, whether or not it got one.
    keys: Vec<&'a HostKey>,
    tracked: Arc<http::Request>,
    /// The sandbox's end of a WebSocket.
    upgrade: Option<OnUpgrade>,
}

impl Exchanges {
    pub fn new(
        context: Arc<Context>,
        ends: Ends,
        tls_name: Option<DomainName>,
        site: Arc<CurrentSite>,
        tasks: Tasks,
    ) -> Self {
        let (had_both_lengths, upstream, websocket) = Default::default();
        Self { had_both_lengths, context, ends, tls_name, site, upstream, websocket, tasks }
    }

    pub async fn respond(&self, mut request: Request<Incoming>) -> Response<Body> {
        // The query is not quoted, since it may hold a key.
        let quoted = quote(request.method(), request.uri().path());
        let accepted = request.headers().get(ACCEPT).and_then(|it| it.to_str().ok());
        let wants_json = accepted.is_some_and(|it| it.contains("json"));
        let is_head = request.method() == hyper::Method::HEAD;
        let refusal = match self.admit(&mut request, &quoted).await {
            Ok(admitted) => match self.forward(request, admitted).await {
                Ok(response) => return response,
                Err(error) => Refusal::Fault(error),
            },
            Err(refusal) => {
                drain(request, &self.tasks);
                refusal
            }
        };
        let (status, text) = match refusal {
            Refusal::Request(reason, rule, cause) => {
                let line = self.log(&quoted, reason, rule, cause, true).await;
                let plain =
                    || format!("agentbox: {quoted} is blocked, because {}.", reason.describe());
                (StatusCode::FORBIDDEN, line.unwrap_or_else(plain))
            }
            Refusal::Host(line) => (StatusCode::FORBIDDEN, line),
            Refusal::Fault(error) => (
                StatusCode::BAD_GATEWAY,
                format!(
                    "agentbox: could not pass on {quoted}: {error:#}. This is an outage, not a denial."
                ),
            ),
        };
        let answer = own_answer(status, text.trim_end(), wants_json);
        // Over HTTP/2, hyper would send the body.
        if is_head { answer.map(|_| Body::default()) } else { answer }
    }

    /// Runs the WebSocket that the connection has become, if it has.
    pub async fn carry_websocket(&self) {
        let websocket = self.websocket.lock().unwrap().take();
        if let Some(websocket) = websocket {
            websocket.await;
        }
    }

    /// Judges a request, and makes it what the server is to get.
    async fn admit(
        &self,
        request: &mut Request<Incoming>,
        quoted: &str,
    ) -> Result<Admitted<'_>, Refusal> {
        let port = self.ends.server.port();
        head::check(request, self.had_both_lengths.load(Ordering::Relaxed))
            .map_err(Refusal::ambiguous)?;
        let (host, name) = head::host(request, port).map_err(Refusal::ambiguous)?;
        if self.tls_name.as_ref().is_some_and(|tls_name| *tls_name != name) {
            return Err(Refusal::ambiguous(format!(
                "its host is {name}, and not the TLS server name"
            )));
        }
        let site = self.site.for_name(&name).await.map_err(|error| match error {
            Error::Denied(line) => Refusal::Host(line),
            other => Refusal::Fault(anyhow!("agentboxd, which must approve it, failed: {other}")),
        })?;
        let keys = self.context.keys_for(&name, port);

        // Where every request is allowed, the server gets the path as it came, which a signature may need.
        let is_selective =
            site.rules.as_ref().is_some_and(|it| it.is_selective()) || !keys.is_empty();
        let (path, query) = (request.uri().path(), request.uri().query());
        let path = match is_selective {
            true => normalise_path(path)
                .map_err(|fault| Refusal::ambiguous(format!("its path {fault}")))?,
            false => path.into(),
        };
        let target = [Some(&*path), query].into_iter().flatten().collect::<Vec<_>>().join("?");
        let judged = rewrite::head_of(request, path, query.unwrap_or_default().into());
        let tracked = self.site.track(judged);
        self.judge(&site, &name, &tracked, quoted).await?;

        let upgrade = websocket::is_handshake(request).then(|| upgrade::on(&mut *request));
        *request.uri_mut() =
            target.parse().map_err(|_| Refusal::ambiguous("its target is not a path"))?;
        let is_http2 = request.version() == Version::HTTP_2;
        let headers = request.headers_mut();
        prepare_headers(headers, is_http2);
        headers.insert(
            HOST,
            host.as_str().parse().map_err(|_| Refusal::ambiguous("it names no host"))?,
        );
        if is_selective {
            rewrite::remove_overrides(headers);
        }
        if !keys.is_empty() {
            let is_due =
                |key: &&HostKey| self.tls_name.is_some() && key.is_for(&name, port, &tracked);
            let due = Vec::from_iter(keys.iter().copied().filter(is_due));
            host_key::add_keys(&keys, &due, headers, &tracked.query)
                .map_err(|cause| Refusal::Request(Reason::Credential, None, Some(cause)))?;
            rewrite::ask_for_whole_answer(headers);
        }
        if upgrade.is_some() {
            websocket::set_headers(headers);
        }
        Ok(Admitted { name, site, keys, tracked, upgrade })
    }

    async fn judge(
        &self,
        site: &Site,
        name: &DomainName,
        request: &http::Request,
        quoted: &str,
    ) -> Result<(), Refusal> {
        let Some(rules) = &site.rules else { return Ok(()) };
        let (reason, rule) = match rules.judge(request) {
            Ok(()) => return Ok(()),
            Err(RequestRefusal::Ceiling) => (Reason::Ceiling, None),
            Err(RequestRefusal::DenyRule(rule)) => (Reason::DenyRule, Some(rule)),
            Err(RequestRefusal::Unlisted) => {
                (Reason::UnlistedRequest, Rule::for_request(name, self.ends.server.port(), request))
            }
        };
        if reason == Reason::UnlistedRequest && rules.is_audit {
            self.log(quoted, reason, rule, None, false).await;
            return Ok(());
        }
        Err(Refusal::Request(reason, rule, None))
    }

    async fn forward(
        &self,
        request: Request<Incoming>,
        admitted: Admitted<'_>,
    ) -> Result<Response<Body>> {
        let Admitted { name, site, keys, tracked, upgrade } = admitted;
        let request = request.map(|body| keeping(body, tracked.clone()));
        let (mut response, in_use) = self.upstream_for(name).send(&site.server, request).await?;
        let keys = Vec::from_iter(keys.iter().map(|it| &it.key));

        let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_switching {
            let sandbox = upgrade.filter(|_| websocket::is_named_in(response.headers()));
            let sandbox = sandbox
                .ok_or_else(|| anyhow!("it switched to a protocol that was not asked for"))?;
            let relay = websocket::relay(sandbox, upgrade::on(&mut response), Key::patterns(&keys));
            let tracked = tracked.clone();
            *self.websocket.lock().unwrap() = Some(relay.map(move |()| drop(tracked)).boxed());
        }
        let mut response = match keys[..] {
            [] => response.map(|body| keeping(body, (tracked, in_use))),
            _ => {
                rewrite::without_keys(response, &keys)?.map(|body| keeping(body, (tracked, in_use)))
            }
        };
        *response.version_mut() = Version::HTTP_11;
        rewrite::remove_hop_by_hop(response.headers_mut());
        // It would only have the client try HTTP/3, which is closed.
        response.headers_mut().remove(ALT_SVC);
        if is_switching {
            websocket::set_headers(response.headers_mut());
        }
        Ok(response)
    }

    fn upstream_for(&self, name: DomainName) -> Arc<Upstream> {
        let mut upstream = self.upstream.lock().unwrap();
        upstream.take_if(|(earlier, _)| *earlier != name);
        let new = || Upstream::new(self.context.clone(), self.tls_name.clone(), self.tasks.clone());
        upstream.get_or_insert_with(|| (name, Arc::new(new()))).1.clone()
    }

    async fn log(
        &self,
        quoted: &str,
        reason: Reason,
        rule: Option<Rule>,
        cause: Option<String>,
        enforced: bool,
    ) -> Option<String> {
        let refusal = RefusedRequest {
            client: self.ends.client.to_string(),
            server: self.ends.server.to_string(),
            name: self.site.get().name.as_ref().map(ToString::to_string),
            request: quoted.into(),
            reason: reason.to_string(),
            rule: rule.as_ref().map(Rule::to_string),
            cause,
            enforced,
            lost: 0,
        };
        self.context.daemon.log_request(refusal).await
    }
}

fn prepare_headers(headers: &mut HeaderMap, is_http2: bool) {
    let wants_trailers = is_http2 && headers.contains_key(TE);
    rewrite::remove_hop_by_hop(headers);
    if wants_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    // HTTP/2 may split this header, which HTTP/1 must not.
    let cookies = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}

/// The same body, which keeps `held` for as long as it lasts.
fn keeping<B>(body: B, held: impl Send + 'static) -> Body
where
    B: hyper::body::Body<Data = hyper::body::Bytes, Error = hyper::Error> + Send + 'static,
{
    body.map_err(move |error| {
        let _ = &held;
        error
    })
    .boxed_unsync()
}

/// gh prints an answer's `message`, and npm its `error`. git prints plain text.
fn own_answer(status: StatusCode, text: &str, as_json: bool) -> Response<Body> {
    let (content_type, body) = match as_json {
        true => ("application/json", json!({"message": text, "error": text}).to_string()),
        false => ("text/plain; charset=utf-8", text.into()),
    };
    let mut response =
        Response::new(Full::from(body + "\n").map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
