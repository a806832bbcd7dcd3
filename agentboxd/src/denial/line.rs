//! What a denied process is told. An agent reads this, so it says what was blocked, that trying
//! again is pointless, and what to ask for.

use agentbox_api::log::Kind;
use agentbox_policies::{Destination, DomainName, Host, Protocol, Reason};

use super::event::Denial;
use crate::policy::Remedy;

const POLICY: &str = "is blocked by this sandbox's network policy";
const FINAL: &str = "Retrying or another route will not help.";

/// `None` where a line would mislead: nothing failed, or the program did not ask for that name.
pub fn line(denial: &Denial, remedy: &Remedy) -> Option<String> {
    if denial.kind == Kind::Inbound || !denial.enforced && denial.reason != Reason::Outage {
        return None;
    }
    let host = denial.name.clone().map(Host::Name).or(denial.address.map(Host::Address));
    let at =
        |host, port| Destination { host, port, protocol: denial.protocol.unwrap_or(Protocol::Tcp) };
    let what = host.clone().map(|host| at(host, denial.port).to_string()).unwrap_or_default();
    let what = match denial.request.as_ref().and_then(|request| request.split_once(' ')) {
        Some((method, path)) if denial.is_inspected => {
            let site =
                host.clone().map(|it| at(it, denial.port.filter(|it| !matches!(it, 80 | 443))));
            format!("{method} {}{path}", site?)
        }
        _ => what,
    };
    let address = denial.address.map(|address| address.to_string()).unwrap_or_default();
    let ask = |change: String| format!("If you need it, ask the user to {change}");
    let allow = |rule: &str| match &denial.name {
        Some(name) if !name.is_hostname() => "No rule can allow a name of this form.".into(),
        _ if rule.starts_with("host:") && matches!(remedy, Remedy::Object(_)) => {
            "No rule lets a pod reach its node's loopback.".into()
        }
        _ => ask(remedy.allow(rule)),
    };
    // A bare name opens both web ports, and a site that is asked on one redirects to the other.
    let is_web =
        denial.protocol != Some(Protocol::Udp) && matches!(denial.port, None | Some(80 | 443));
    let name_rule = match &denial.name {
        Some(name) if is_web => name.to_string(),
        _ => what.clone(),
    };

    let text = match denial.reason {
        // The broker's HTTP response explains these.
        _ if denial.kind == Kind::Request && !denial.is_inspected => return None,
        Reason::Credential => format!(
            "{what} {POLICY}: {}. {FINAL} Use the key in this sandbox's environment, or none.",
            denial.cause.as_deref()?
        ),
        Reason::AmbiguousRequest => format!(
            "{what} {POLICY}: {}, so it cannot be judged. Retrying will not help, and no rule \
             can allow it.",
            denial.cause.as_deref()?
        ),
        Reason::UnlistedRequest => {
            let advice = denial.rule.as_ref().map(|rule| allow(&rule.to_string()));
            let advice = advice.unwrap_or_else(|| ask(remedy.edit()));
            format!("{what} {POLICY}: the host is allowed, but not this request. {FINAL} {advice}")
        }
        Reason::SearchSuffix | Reason::MalformedQuery | Reason::UnlistedInbound => return None,
        Reason::UnlistedName if denial.name.as_ref().is_some_and(is_reverse) => return None,
        Reason::UnlistedName => format!("{what} {POLICY}. {FINAL} {}", allow(&name_rule)),
        Reason::UnlistedPort
            if (denial.protocol, denial.port) == (Some(Protocol::Udp), Some(443)) =>
        {
            format!(
                "{what}, which HTTP/3 uses, {POLICY}. Most clients go on over TCP. {}",
                allow(&what)
            )
        }
        Reason::UnlistedPort => {
            format!(
                "{what} {POLICY}: the host is allowed, but not this port. {FINAL} {}",
                allow(&what)
            )
        }
        Reason::DenyRule => {
            let rule = denial
                .rule
                .as_ref()
                .map_or("a deny rule".into(), |rule| format!("the deny rule {rule}"));
            let edit = ask(remedy.edit());
            format!("{what} {POLICY}: {rule} forbids it on purpose. {FINAL} {edit}")
        }
        Reason::PrivateAddress => format!(
            "{what} {POLICY}: it resolves to the private address {address}, which only the user's \
             rule for this exact name opens. {FINAL} {}",
            allow(&name_rule)
        ),
        Reason::LocalAddress => {
            let advice = match denial.address {
                Some(ip) if ip.is_unspecified() => "The resolver seems to block this name.".into(),
                Some(ip) if ip.is_loopback() => format!("Use localhost. {}", allow("host:PORT")),
                Some(ip) => allow(&at(Host::Address(ip), denial.port).to_string()),
                None => allow(&address),
            };
            format!(
                "{what} {POLICY}: it resolves to the local address {address}, which no DNS answer \
                 opens. {FINAL} {advice}"
            )
        }
        Reason::ExpiredAddress => format!(
            "{address} {POLICY}: it was an address of {}, but that answer has expired. Retrying \
             the address will not help. Look the name up again; no new rule is needed.",
            denial.name.as_ref()?
        ),
        Reason::BareAddress => format!(
            "{what} {POLICY}: no rule lists this address, and no allowed name resolved to it. \
             {FINAL} {}",
            allow(&what)
        ),
        Reason::HostPort if denial.kind == Kind::Dns => format!(
            "{what} {POLICY}: it stands for the host, of which no port is open. {FINAL} {}",
            allow("host:PORT")
        ),
        Reason::HostPort => {
            let (port, ip) = (denial.port?, denial.address?);
            let is_localhost = ip.is_ipv6() || ip == std::net::Ipv4Addr::LOCALHOST;
            let advice =
                if is_localhost { allow(&what) } else { "No rule can allow this address.".into() };
            let service = std::net::SocketAddr::new(ip, port);
            format!("{service} {POLICY}: that service is outside the sandbox. {FINAL} {advice}")
        }
        Reason::UnresolvedName => format!(
            "{what} {POLICY}: the name is allowed, but it did not resolve to {address} here. Retrying \
             the address will not help. Look the name up, and connect to what it gives."
        ),
        Reason::UnreadableName => format!(
            "{what} {POLICY}: the connection did not name its server exactly once, by TLS (or on port \
             80 by HTTP's Host). Use the name, not the address; otherwise retrying will not help. {}",
            allow(&format!("{what}/unchecked"))
        ),
        Reason::SocketType => format!(
            "a raw or ICMP socket, as ping uses, or a multicast group {POLICY}: only TCP and UDP to \
             one host work here. {FINAL} No rule can allow it; /run/agentbox/policy.yaml lists \
             what can be reached."
        ),
        Reason::PacketShape => format!(
            "a packet to {address} with IP options or extension headers {POLICY}. {FINAL} No rule \
             can allow it."
        ),
        Reason::Ceiling if matches!(remedy, Remedy::Object(_)) => format!(
            "{what} is blocked by the cluster's SandboxCeiling, for every pod. {FINAL} No \
             SandboxPolicy can allow it: ask the user to ask the cluster's administrator."
        ),
        Reason::Ceiling => format!(
            "{what} is blocked by the network policy of this host's administrator, for every sandbox. \
             {FINAL} No rule of the sandbox's can allow it: ask the user to ask the administrator."
        ),
        Reason::Outage => format!(
            "{what} is allowed, but could not be looked up: {}. This is an outage, not a denial; \
             it may work later.",
            denial.cause.as_deref()?.replace(|c: char| c.is_control(), " ")
        ),
    };
    let cut = denial.kind == Kind::Packet && denial.protocol == Some(Protocol::Tcp);
    Some(format!("agentbox: {}{text}\n", if cut { "the connection to " } else { "" }))
}

/// Programs look these up to print a name for an address, and do well without.
fn is_reverse(name: &DomainName) -> bool {
    [".in-addr.arpa", ".ip6.arpa"].iter().any(|zone| name.as_str().ends_with(zone))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn told(denial: &Denial) -> Option<String> {
        line(denial, &Remedy::Command { sandbox: "calm-otter".parse().unwrap(), sudo: false })
    }

    #[test]
    fn a_pod_is_told_which_object_to_change() {
        let denial = Denial {
            name: "example.net".parse().ok(),
            ..Denial::new(Kind::Dns, Reason::UnlistedName)
        };
        let told = line(&denial, &Remedy::Object(Some("shop/web".into()))).unwrap();
        assert!(
            told.ends_with("ask the user to allow example.net in the SandboxPolicy shop/web\n")
        );
    }

    #[test]
    fn an_unlisted_name_gets_the_command_that_allows_it() {
        let denial = Denial {
            name: "example.net".parse().ok(),
            ..Denial::new(Kind::Dns, Reason::UnlistedName)
        };
        assert_eq!(
            told(&denial).unwrap(),
            "agentbox: example.net is blocked by this sandbox's network policy. Retrying or another \
             route will not help. If you need it, ask the user to run: agentboxctl allow calm-otter \
             example.net\n"
        );
        assert_eq!(told(&Denial { enforced: false, ..denial }), None);
    }

    #[test]
    fn each_reason_has_a_line_of_its_own() {
        let lines = Reason::ALL.map(|reason| {
            told(&Denial {
                name: "example.net".parse().ok(),
                address: "192.0.2.1".parse().ok(),
                port: Some(22),
                cause: Some("no answer".into()),
                ..Denial::new(Kind::Connect, reason)
            })
        });
        assert_eq!(lines.iter().flatten().collect::<HashSet<_>>().len(), Reason::ALL.len() - 3);
    }

    #[test]
    fn a_name_from_the_sandbox_never_ends_up_in_a_command() {
        let name = DomainName::from_labels([b"$(reboot)\x1b".as_slice(), b"test"]);
        let line =
            told(&Denial { name: Some(name), ..Denial::new(Kind::Dns, Reason::UnlistedName) })
                .unwrap();
        assert!(!line.contains("agentboxctl") && !line.contains(['$', '\x1b']), "{line}");
    }

    #[test]
    fn an_ipv6_rule_is_quoted_for_the_shell() {
        let (address, port) = ("2001:db8::1".parse().ok(), Some(443));
        let line =
            told(&Denial { address, port, ..Denial::new(Kind::Connect, Reason::BareAddress) });
        assert!(line.unwrap().ends_with("allow calm-otter '[2001:db8::1]:443'\n"));
    }
}
