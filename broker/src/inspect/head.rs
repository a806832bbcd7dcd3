//! Checks that a server could read a request's head in only one way. Each error is a clause for
//! the refusal.

use agentbox_policies::DomainName;
use hyper::{
    Method, Request,
    header::{HOST, TRANSFER_ENCODING},
    http::uri::Authority,
};

use super::opening::host_name;

/// Returns the request's host, as written and as a name. `port` is the connection's.
pub fn host<B>(request: &Request<B>, port: u16) -> Result<(Authority, DomainName), &'static str> {
    let headers = Vec::from_iter(request.headers().get_all(HOST));
    let given = headers.iter().map(|value| Authority::try_from(value.as_bytes()).ok());
    let mut given = given.chain(request.uri().authority().cloned().map(Some)).map(|authority| {
        let authority = authority?;
        let rest = authority.as_str().strip_prefix(authority.host())?;
        let name =
            host_name(authority.host()).filter(|_| rest.is_empty() || rest == format!(":{port}"));
        Some((authority.clone(), name?))
    });
    let first = given.next().ok_or("it names no host")?;
    let first = first.ok_or("its host is not a name with the connection's port")?;
    if headers.len() > 1 || given.any(|other| other.is_none_or(|(_, name)| name != first.1)) {
        return Err("it names more than one host");
    }
    Ok(first)
}

/// `had_both_lengths` is the finding of the connection's [`FramingWatch`](super::framing::FramingWatch).
pub fn check<B>(request: &Request<B>, had_both_lengths: bool) -> Result<(), &'static str> {
    let method = request.method().as_str();
    if [Method::CONNECT, Method::TRACE].iter().any(|it| method.eq_ignore_ascii_case(it.as_str())) {
        return Err("its method opens a tunnel, or has the request sent back");
    }
    if !request.uri().path().starts_with('/') {
        return Err("its target is not a path");
    }
    match Vec::from_iter(request.headers().get_all(TRANSFER_ENCODING))[..] {
        [] => Ok(()),
        [_] if had_both_lengths => Err("it has both Content-Length and Transfer-Encoding"),
        [only] if only.as_bytes().eq_ignore_ascii_case(b"chunked") => Ok(()),
        _ => Err("its Transfer-Encoding is not just chunked"),
    }
}
