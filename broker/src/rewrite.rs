//! Rewrites a request for its upstream, and the response for the sandbox.

use agentbox_policies::http;
use anyhow::{Result, ensure};
use hyper::{
    HeaderMap, Request, Response, StatusCode, Version,
    body::{Body, Incoming},
    header::{self, HeaderName, HeaderValue},
};
use url::Position;

use crate::{key::Key, mask::Masked, service::Service, websocket};

/// Where clients put a key, besides the credential's own header.
pub const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "x-goog-api-key"];
const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Prefixes of headers that can make a server use another method, path or host than was checked.
const OVERRIDES: [&str; 7] = [
    "forwarded",
    "x-forwarded-",
    "x-host",
    "x-http-method",
    "x-method",
    "x-original-",
    "x-rewrite-",
];

/// What the rules judge of a request. `path` is normal.
pub fn head_of(request: &Request<Incoming>, path: String, query: String) -> http::Request {
    // Of several, a server could take any, and one that `Connection` names is not sent on.
    let is_dropped = named_in_connection(request.headers()).iter().any(|it| it == "content-type");
    let mut types = request.headers().get_all(header::CONTENT_TYPE).iter();
    let only_type = types.next().filter(|_| types.next().is_none() && !is_dropped);
    http::Request {
        method: request.method().to_string(),
        path,
        query,
        content_type: only_type.and_then(|it| it.to_str().ok()).unwrap_or_default().into(),
        sends_data: !request.body().is_end_stream() || websocket::is_handshake(request),
    }
}

pub fn has_stand_in(service: &Service, request: &Request<Incoming>) -> bool {
    let values = key_headers(service).flat_map(|name| request.headers().get_all(name));
    let mut places =
        values.map(HeaderValue::as_bytes).chain(request.uri().query().map(str::as_bytes));
    places.any(|place| service.stand_in.is_in(place))
}

/// The query without the stand-in, which Google's clients may put there.
pub fn query_without_stand_in(service: &Service, request: &Request<Incoming>) -> String {
    let parameters = request.uri().query().unwrap_or_default().split('&');
    Vec::from_iter(parameters.filter(|it| !service.stand_in.is_in(it.as_bytes()))).join("&")
}

/// Swaps the stand-in for the key. `target` is the path and query that were checked.
pub fn to_upstream(
    service: &Service,
    request: Request<Incoming>,
    target: &str,
) -> Result<Request<Incoming>> {
    let (endpoint, key_header) = (&service.credential.upstream, &service.credential.header);
    let (mut head, body) = request.into_parts();
    head.uri = format!("{}{target}", endpoint.url().path().trim_end_matches('/')).parse()?;
    head.version = Version::HTTP_11;
    head.extensions.clear();

    let headers = &mut head.headers;
    remove_hop_by_hop(headers);
    announce_body(headers, &body);
    remove_overrides(headers);
    ask_for_whole_answer(headers);
    remove_if(headers, |name, _| key_headers(service).any(|it| it == name));
    headers
        .insert(header::HOST, endpoint.url()[Position::BeforeHost..Position::AfterPort].parse()?);
    headers.insert(key_header.name(), service.key.value.clone());
    Ok(Request::from_parts(head, body))
}

/// Removes the key, and points a redirect at the broker.
pub fn to_sandbox(
    service: &Service,
    response: Response<Incoming>,
    target: &str,
    port: u16,
) -> Result<Response<Masked>> {
    let mut response = without_keys(response, &[&service.key])?;
    let headers = response.headers_mut();
    remove_hop_by_hop(headers);
    if let Some(next) =
        headers.get(header::LOCATION).and_then(|it| relocate(service, it, target, port))
    {
        headers.insert(header::LOCATION, next);
    }
    Ok(response)
}

/// The response is built anew, since the reason phrase could quote a key too.
pub fn without_keys(response: Response<Incoming>, keys: &[&Key]) -> Result<Response<Masked>> {
    let (mut head, body) = response.into_parts();
    ensure!(
        head.status != StatusCode::PARTIAL_CONTENT,
        "it sent part of an answer, in which part of the key could not be recognised"
    );
    head.headers.remove(header::ACCEPT_RANGES);
    remove_if(&mut head.headers, |name, value| {
        let decoded = Vec::from_iter(percent_encoding::percent_decode(value.as_bytes()));
        let texts = [value.as_bytes(), &decoded, name.as_ref()];
        keys.iter().any(|key| texts.iter().any(|text| key.is_in(text)))
    });
    let mut response = Response::new(Masked::new(body, Key::patterns(keys)));
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    Ok(response)
}

pub fn remove_overrides(headers: &mut HeaderMap) {
    remove_if(headers, |name, _| OVERRIDES.iter().any(|start| dashed(name).starts_with(start)));
}

/// A key could not be found in a part of an answer, or in a compressed one.
pub fn ask_for_whole_answer(headers: &mut HeaderMap) {
    remove_if(headers, |name, _| asks_for_part(&dashed(name)));
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
}

/// CGI servers treat `_` and `-` in a header's name alike.
pub fn dashed(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}

/// Rewrites a redirect, which the client follows itself. One within the upstream is pointed at the
/// broker, to be checked like any request. To any other place the client can send only its stand-in.
fn relocate(
    service: &Service,
    location: &HeaderValue,
    target: &str,
    port: u16,
) -> Option<HeaderValue> {
    let base = service.credential.upstream.base();
    let asked = url::Url::parse(&format!("{base}{target}")).ok()?;
    let next = asked.join(location.to_str().ok()?).ok()?;
    match next.as_str().strip_prefix(base).filter(|rest| rest.starts_with('/')) {
        Some(rest) => format!("{}{rest}", service.base_url(port)).parse().ok(),
        None => next.as_str().parse().ok(),
    }
}

fn key_headers(service: &Service) -> impl Iterator<Item = HeaderName> {
    KEY_HEADERS.map(HeaderName::from_static).into_iter().chain([service.credential.header.name()])
}

/// `Range`, `If-Range` and vendors' forms such as `x-ms-range`. An answer must be whole for the key
/// to be found in it. `Content-Range` describes an upload.
fn asks_for_part(header: &str) -> bool {
    header.rsplit('-').next() == Some("range") && !header.ends_with("content-range")
}

fn named_in_connection(headers: &HeaderMap) -> Vec<String> {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase()).collect()
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = named_in_connection(headers);
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    remove_if(headers, |name, _| {
        HOP_BY_HOP.contains(&name.as_str()) || listed.iter().any(|it| name == &**it)
    });
}

/// Unless told, hyper sends a GET without a body whose length it does not know.
pub fn announce_body(headers: &mut HeaderMap, body: &impl hyper::body::Body) {
    if !body.is_end_stream() && body.size_hint().exact().is_none() {
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}

pub fn remove_if(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName, &HeaderValue) -> bool) {
    let unwanted = headers.iter().filter(|(name, value)| is_unwanted(name, value));
    for name in Vec::from_iter(unwanted.map(|(name, _)| name.clone())) {
        headers.remove(name);
    }
}
