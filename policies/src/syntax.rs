//! The grammar that rules and destinations share: `TARGET[:PORTS[/PROTOCOL]]`.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use crate::{DomainName, PortRange, Protocol, Target, address, wording::quote};

/// Far above the longest rule; it bounds the work that one piece of text can cause.
pub(crate) const MAX_TEXT_BYTES: usize = 2048;

const FORMS: &str = "write example.com, *.example.com, example.com:22, 203.0.113.0/24 or host:8080";

const FOR_PATHS: &str = ", or {host: NAME, paths: [/PATH]} for some requests only";

/// Text that is not a rule or a destination. It prints as one line, with the form to use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value}: {problem}")]
pub struct RuleError {
    value: String,
    problem: String,
}

impl RuleError {
    pub(crate) fn new(text: &str, problem: String) -> Self {
        Self { value: quote(text), problem }
    }
}

pub(crate) type Service = (Protocol, PortRange);

/// Parses the grammar alone. What only a rule or only a destination forbids is left to them.
pub(crate) fn parse(text: &str) -> Result<(Target, Option<Service>), String> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(format!("this is too long; {FORMS}"));
    }
    let text = text.trim();
    if text.is_empty() {
        return Err(format!("this is empty; {FORMS}"));
    }
    if text.starts_with("host: ") && text.contains(',') {
        return Err("a rule for requests stands in braces: {host: NAME, methods: [GET]}".into());
    }
    if [":read-only", ":read-write"].iter().any(|end| text.ends_with(end)) {
        return Err("this is a preset; give it with --preset, or under \"presets:\"".into());
    }
    if text.contains(|c: char| c.is_whitespace() || c == ',' || c == ';') {
        return Err("a rule has no spaces, commas or semicolons; list each host or port as a rule of its own".into());
    }
    if let Some((_, rest)) = text.split_once("://") {
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        return Err(format!("a URL is not a rule; {}{FOR_PATHS}", advise(authority)));
    }
    let (target, service) = split(text)?;
    Ok((parse_target(&target)?, service.map(parse_service).transpose()?))
}

/// Suggests the host of a URL or an SSH address, if it has one that can be a rule.
fn advise(authority: &str) -> String {
    let host = authority.rsplit('@').next().unwrap_or_default();
    match parse(host) {
        Ok((target, service)) if target.is_loopback() => advise_loopback(service),
        Ok(_) => format!("write {}", quote(host)),
        Err(_) => FORMS.into(),
    }
}

/// Suggests the rule for a service on the host's loopback.
pub(crate) fn advise_loopback(service: Option<Service>) -> String {
    match service {
        Some((protocol, ports)) => format!("write host:{ports}{}", protocol.suffix()),
        None => "write host:PORT".into(),
    }
}

fn split(text: &str) -> Result<(String, Option<&str>), String> {
    if let Some(rest) = text.strip_prefix('[') {
        let misuse = "brackets hold an IPv6 address or range; write [2001:db8::1]:443";
        let (inside, rest) = rest.split_once(']').ok_or(misuse)?;
        let (length, service) = split_service(rest);
        if !inside.contains(':') || !(length.is_empty() || length.starts_with('/')) {
            return Err(misuse.into());
        }
        return Ok((format!("{inside}{length}"), service));
    }
    if let Some((_, rest)) = text.rsplit_once('@') {
        let host = rest.split([':', '/']).next().unwrap_or_default();
        return Err(format!("a rule has no user name; for SSH, {}", advise(&format!("{host}:22"))));
    }
    // The colons of a bare IPv6 address are its own; only a prefix length marks where it ends.
    let head = text.split('/').next().unwrap_or_default();
    let skip = if head.matches(':').count() > 1 { head.len() } else { 0 };
    let (rest, service) = split_service(&text[skip..]);
    Ok((text[..skip + rest.len()].into(), service))
}

fn split_service(text: &str) -> (&str, Option<&str>) {
    text.split_once(':').map_or((text, None), |(head, service)| (head, Some(service)))
}

fn parse_target(text: &str) -> Result<Target, String> {
    let (head, tail) = text.split_once('/').map_or((text, None), |(head, tail)| (head, Some(tail)));
    if let Some(protocol) = tail.and_then(parse_protocol) {
        return Err(format!(
            "a protocol follows a port; write HOST:PORT/{protocol} or HOST:*/{protocol}"
        ));
    }
    if let Ok(address) = head.parse() {
        return parse_network(address, tail).map(Target::Network);
    }
    if head.contains(':') {
        return Err(match head.split_once('%') {
            Some((address, _)) if address.parse::<Ipv6Addr>().is_ok() => {
                format!("a rule cannot name an interface; write {address}")
            }
            _ => "this is neither HOST:PORT nor an IPv6 address; write example.com:443 or [2001:db8::1]:443".into(),
        });
    }
    let target = parse_name(head)?;
    match tail {
        Some(_) => Err(format!("a plain rule has no path; {}{FOR_PATHS}", advise(head))),
        None => Ok(target),
    }
}

fn parse_network(address: IpAddr, length: Option<&str>) -> Result<IpNet, String> {
    let single = IpNet::from(address);
    let Some(length) = length else {
        return Ok(address::unmap(single));
    };
    let network = number(length)
        .and_then(|length| IpNet::new(address, length.try_into().ok()?).ok())
        .ok_or_else(|| {
            format!("write a prefix length from 0 to {} after the slash", single.prefix_len())
        })?;
    if network != network.trunc() {
        return Err(format!(
            "the address has bits set beyond its prefix; write {} for the range or {address} for the address",
            network.trunc()
        ));
    }
    Ok(address::unmap(network))
}

fn parse_name(text: &str) -> Result<Target, String> {
    if matches!(text, "*" | "*." | "*.*") {
        return Err("a wildcard needs a domain; write *.example.com, or use audit mode to see what is needed".into());
    }
    let parent = text.strip_prefix("*.");
    let text = parent.unwrap_or(text);
    if text.contains('*') {
        return Err("a star can only be the whole first label; write *.example.com, or 203.0.113.0/24 for addresses".into());
    }
    if let Some(Ok(name)) = text.strip_prefix('.').map(str::parse::<DomainName>) {
        return Err(format!(
            "a name cannot start with a dot; write *.{name} to include subdomains"
        ));
    }
    let name =
        (text.parse::<DomainName>()).map_err(|error| format!("{}; {FORMS}", error.problem))?;
    if parent.is_none() && name.as_str() == "host" {
        return Ok(Target::Host);
    }
    if name.is_numeric() {
        return Err("this is not an IP address; write four numbers up to 255 without leading zeros, as in 203.0.113.7".into());
    }
    if !name.is_hostname() && !name.names_the_host() {
        return Err(format!("this is not a host name; {FORMS}"));
    }
    Ok(if parent.is_some() { Target::Wildcard(name) } else { Target::Name(name) })
}

pub(crate) fn parse_service(text: &str) -> Result<Service, String> {
    let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let protocol = parse_protocol(protocol)
        .ok_or("only /tcp or /udp can follow a port; write :443 or :123/udp")?;
    if ports == "*" {
        return Ok((protocol, PortRange::ALL));
    }
    let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
    let ports = (number(first).zip(number(last)))
        .and_then(|(first, last)| PortRange::new(first, last))
        .ok_or("ports run from 1 to 65535, lowest first; write :443, :8000-8100 or :*")?;
    Ok((protocol, ports))
}

fn parse_protocol(text: &str) -> Option<Protocol> {
    match text.to_ascii_lowercase().as_str() {
        "tcp" => Some(Protocol::Tcp),
        "udp" => Some(Protocol::Udp),
        _ => None,
    }
}

/// Unlike `str::parse`, refuses a sign.
fn number(text: &str) -> Option<u16> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
