//! What a test holds: the servers, the daemon, the engine and a way to start sandboxes.

use std::fs;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::addresses::{A, A6, B, B6, C, PRIVATE, RESOLVER, RESOLVER6};
use crate::daemon::Daemon;
use crate::engine::{self, Brand, Engine, IMAGE};
use crate::host;
use crate::kernel::{self, Ruleset};
use crate::sandbox::{Backend, Launch, Sandbox};
use crate::shell::Shell;
use crate::users::{ALICE, ROOT};
use crate::wait::{PATIENCE, poll};
use crate::world::{self, dns::Dns, packets::Packets, udp::Udp, web::Web};

/// The ports on which every server address answers HTTP, or TLS on 443.
const TCP_PORTS: [u16; 5] = [22, 80, 443, 5432, 8080];
/// The ports on which the named server addresses answer datagrams.
const UDP_PORTS: [u16; 2] = [123, 443];

/// A lab, seen from inside.
pub struct Lab {
    /// The back end of [`sandbox`](Self::sandbox).
    pub backend: Backend,
    /// What [`engine`](Self::engine) starts.
    pub brand: Brand,
    /// Whether Docker gets the runtime for gVisor, and containers use it.
    pub uses_gvisor: bool,
    /// The host's resolver. It starts with `allowed.test` at [`A`] and `denied.test` at [`B`].
    pub dns: Dns,
    /// The HTTP and TLS server.
    pub web: Web,
    /// The UDP server.
    pub udp: Udp,
    /// What has arrived at the servers' end of the link.
    pub packets: Packets,
    /// The daemon.
    pub daemon: Daemon,
    engine: OnceLock<Engine>,
    ipv6: AtomicBool,
    serial: AtomicU32,
}

impl Lab {
    /// Starts the servers. The calling process must run on a lab host.
    pub fn start(backend: Backend) -> Self {
        assert!(host::is_inside(), "a Lab would change the machine outside a lab host");
        let (dns, web, udp) = (Dns::default(), Web::default(), Udp::default());
        dns.point("allowed.test", [A]);
        dns.point("denied.test", [B]);
        world::enter(|| {
            dns.listen(RESOLVER);
            dns.listen(RESOLVER6);
            for port in TCP_PORTS {
                web.listen(IpAddr::from([0; 16]), port);
            }
            for address in [A, A6, B, B6, C, PRIVATE] {
                for port in UDP_PORTS {
                    udp.listen(address, port);
                }
            }
        });
        Self {
            backend,
            brand: Brand::default(),
            uses_gvisor: false,
            dns,
            web,
            udp,
            packets: Packets::start(),
            daemon: Daemon::default(),
            engine: OnceLock::new(),
            ipv6: AtomicBool::new(true),
            serial: AtomicU32::new(1),
        }
    }

    /// The engine, which starts on first use.
    pub fn engine(&self) -> &Engine {
        self.engine.get_or_init(|| {
            if self.uses_gvisor {
                engine::add_gvisor();
            }
            Engine::start(self.brand, self.ipv6.load(Ordering::Relaxed))
        })
    }

    /// Prepares a sandbox of [`ALICE`] with these flags of `run`, split at white space.
    pub fn launch(&self, flags: impl AsRef<str>) -> Launch {
        let backend = match self.backend {
            Backend::Native => "--native".to_owned(),
            Backend::Container => {
                self.engine();
                format!("--image {IMAGE}{}", if self.uses_gvisor { " --runtime runsc" } else { "" })
            }
        };
        Launch {
            name: format!("box-{}", self.serial.fetch_add(1, Ordering::Relaxed)),
            user: ALICE,
            flags: format!("{backend} {}", flags.as_ref()),
        }
    }

    /// Starts a sandbox with a shell in it.
    #[track_caller]
    pub fn sandbox(&self, flags: impl AsRef<str>) -> Sandbox {
        self.launch(flags).start()
    }

    /// Starts a shell with no firewall: on the host, or in a plain container.
    #[track_caller]
    pub fn unconfined(&self) -> Shell {
        match self.backend {
            Backend::Native => Shell::start(&mut ALICE.command("sh")),
            Backend::Container => {
                self.engine();
                Shell::start(ALICE.command("docker").args(["run", "--rm", "-i", IMAGE, "sh"]))
            }
        }
    }

    /// The ruleset of the network namespace that `sandbox` is in.
    #[track_caller]
    pub fn ruleset(&self, sandbox: &Sandbox) -> Ruleset {
        if self.backend == Backend::Native {
            return Ruleset::of_host();
        }
        let query = format!("inspect -f '{{{{.State.Pid}}}}' agentbox-{}", sandbox.launch.id());
        Ruleset { pid: self.engine().docker(query) }
    }

    /// Replaces the host's `/etc/resolv.conf` by renaming, as network managers do.
    pub fn set_resolv_conf(&self, content: impl AsRef<str>) {
        fs::write("/etc/resolv.conf.new", format!("{}\n", content.as_ref())).expect("/etc is ours");
        fs::rename("/etc/resolv.conf.new", "/etc/resolv.conf").expect("/etc is ours");
    }

    /// Writes a policy file, and returns the flag that names it.
    pub fn policy(&self, content: impl AsRef<str>) -> String {
        let path = format!("/tmp/policy-{}.yaml", self.serial.fetch_add(1, Ordering::Relaxed));
        fs::write(&path, format!("{}\n", content.as_ref())).expect("/tmp is ours");
        format!("--policy {path}")
    }

    /// Leaves the host and its containers with IPv6 on loopback alone.
    pub fn disable_ipv6(&self) {
        assert!(self.engine.get().is_none(), "the engine has already started with IPv6");
        self.ipv6.store(false, Ordering::Relaxed);
        ROOT.sh("echo 1 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6").ok();
    }

    /// Waits until nothing is left of any sandbox but its log.
    #[track_caller]
    pub fn expect_no_leftovers(&self) {
        let mut left = Vec::new();
        poll(PATIENCE, || {
            left = kernel::sandbox_state();
            if let Some(engine) = self.engine.get() {
                // Podman's listing fails if a container is removed meanwhile.
                let containers =
                    engine.docker("ps --all --format 'container {{.Names}}' || echo no listing");
                left.extend(containers.lines().map(str::to_owned));
            }
            left.is_empty().then_some(())
        });
        assert!(left.is_empty(), "left over: {left:#?}");
    }
}
