//! What is measured: agentbox, and its peers, each set up as its users would.

use std::fs;

use agentbox_lab::prelude::*;

const RULES: &str = "['*.example.test', 'n0.example.test:7', 'far.example.test:7', 'n0.example.test:9', 'n0.example.test:9/udp'";
pub const CROWD: usize = 1000;

/// One way of running the workloads, in a lab of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Subject {
    Bare,
    Ipset,
    Dnsmasq,
    Squid,
    Agentbox,
    BareContainer,
    AgentboxContainer,
    ManyRules,
    ManySandboxes,
}

/// A shell under the subject, and whatever must go on running beside it.
pub struct Rig {
    pub shell: Shell,
    _beside: Vec<Process>,
}

impl Subject {
    pub fn backend(self) -> Backend {
        match self {
            Self::BareContainer | Self::AgentboxContainer => Backend::Container,
            _ => Backend::Native,
        }
    }

    pub fn start(self, lab: &Lab) -> Rig {
        let server = numbered(0);
        let peer = |script: String| {
            ROOT.sh(script).ok();
            Rig { shell: lab.unconfined(), _beside: Vec::new() }
        };
        match self {
            Self::Bare | Self::BareContainer => peer("true".into()),
            Self::Ipset => peer(format!(
                "set -e; ipset create allowed hash:net; ipset add allowed {server}
                 iptables -A OUTPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
                 iptables -A OUTPUT -p udp --dport 53 -j ACCEPT
                 iptables -A OUTPUT -m set --match-set allowed dst -j ACCEPT
                 iptables -A OUTPUT -j REJECT"
            )),
            Self::Dnsmasq => peer(format!(
                "set -e; nft 'table inet peer {{ set allowed {{ type ipv4_addr; }}
                     chain output {{ type filter hook output priority 0; policy drop
                         oif lo accept; ct state established accept; udp dport 53 accept; ip daddr @allowed accept; }}; }}'
                 dnsmasq --conf-file= --no-resolv --server=/example.test/{RESOLVER} --bind-interfaces \
                     --listen-address=127.0.0.1 --nftset=/example.test/4#inet#peer#allowed
                 echo nameserver 127.0.0.1 >/etc/resolv.conf"
            )),
            Self::Squid => {
                let settings = "http_port 3128\nacl allowed dstdomain .example.test\nhttp_access allow allowed\n\
                    http_access deny all\ncache deny all\naccess_log stdio:/tmp/access.log\ncache_log /tmp/squid.log\n\
                    cache_effective_user alice\npid_filename none\npinger_enable off\n";
                fs::write("/tmp/squid.conf", settings).expect("/tmp is ours");
                let squid = Process::spawn(ROOT.command("squid").args(["-N", "-f", "/tmp/squid.conf"]));
                eventually("Squid listens", || std::net::TcpStream::connect((LOOPBACK, 3128)).is_ok());
                Rig { shell: lab.unconfined(), _beside: vec![squid] }
            }
            Self::Agentbox | Self::AgentboxContainer => agentbox(lab, 0, 0),
            Self::ManyRules => agentbox(lab, 9990, 0),
            Self::ManySandboxes => agentbox(lab, 0, CROWD - 1),
        }
    }
}

fn agentbox(lab: &Lab, more_rules: usize, more_sandboxes: usize) -> Rig {
    lab.daemon.restart_with("--max-sandboxes 4096");
    let filler: String =
        (0..more_rules).map(|number| format!(", host{number}.example.org")).collect();
    let launch = lab.launch(lab.policy(format!("network: {{allow: {RULES}{filler}]}}")));
    Rig { shell: Shell::start(&mut launch.command(&["sh"])), _beside: crowd(lab, more_sandboxes) }
}

/// Idle sandboxes, each of which has looked a name up.
pub fn crowd(lab: &Lab, count: usize) -> Vec<Process> {
    let start = |_| {
        let launch = lab.launch("--allow allowed.test");
        let mut sandbox = Process::spawn(&mut launch.command(&[
            "sh",
            "-c",
            "lookup-musl allowed.test; exec cat",
        ]));
        sandbox.wait_for_output(&A.to_string());
        sandbox
    };
    (0..count).map(start).collect()
}
