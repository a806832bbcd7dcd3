//! The work, and who is compared on it.

use std::io::{self, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::thread;
use std::time::Duration;

use agentbox_lab::addresses::numbered;
use agentbox_lab::prelude::Lab;
use agentbox_lab::{kernel, world};

use crate::subjects::Subject::{self, *};

/// A name whose upstream is 1 ms away.
const FAR: &str = "far.example.test";

/// One comparison. Its first contestant is the baseline.
pub struct Workload {
    pub name: &'static str,
    pub contestants: Vec<Contestant>,
    /// How many turns each has for one of `--rounds`.
    pub turns: usize,
}

impl Workload {
    /// For a small difference, which only many short turns tell from the machine's moods.
    fn finely(self) -> Self {
        Self { turns: 8, ..self }
    }
}

#[derive(Clone)]
pub struct Contestant {
    pub name: &'static str,
    pub subject: Subject,
    /// Run by root on the lab's host, and not in the subject's shell.
    pub is_outside: bool,
    /// Prints durations in nanoseconds. `$ROUND` counts from 0.
    pub script: String,
}

fn inside(name: &'static str, script: &str, subjects: &[(&'static str, Subject)]) -> Workload {
    let contestant = |&(name, subject): &(_, _)| {
        let proxy = if subject == Squid { "export PROXY=3128; " } else { "" };
        let script =
            script.replace("SERVER", if subject == Dnsmasq { "127.0.0.1" } else { "192.0.2.53" });
        Contestant { name, subject, is_outside: false, script: format!("{proxy}{script}") }
    };
    Workload { name, contestants: subjects.iter().map(contestant).collect(), turns: 1 }
}

fn outside(name: &'static str, scripts: &[(&'static str, Subject, String)]) -> Workload {
    let contestant = |&(name, subject, ref script): &(&'static str, Subject, String)| Contestant {
        name,
        subject,
        is_outside: true,
        script: script.clone(),
    };
    Workload { name, contestants: scripts.iter().map(contestant).collect(), turns: 1 }
}

/// Times native starts in a workspace of this name, which `fill` fills the first time.
fn in_workspace(name: &str, fill: &str, flags: &str) -> String {
    format!(
        "test -d /tmp/{name} || (mkdir /tmp/{name} && cd /tmp/{name} && {fill})
         load start 3 agentboxctl run --native -w /tmp/{name} {flags} -- true"
    )
}

fn redacted(count: usize) -> String {
    let fill = format!("for n in $(seq {count}); do echo secret >$n.pem; done");
    in_workspace(&format!("redacted-{count}"), &fill, "--redact '*.pem'")
}

fn repositories(count: usize) -> String {
    let fill = format!("for n in $(seq {count}); do git init -q $n; done");
    in_workspace(&format!("repositories-{count}"), &fill, "")
}

/// Runs a script in a repository of 50,000 files and 5,000 refs.
fn in_large_repository(script: &str) -> String {
    let fill = "git config --global user.name a; git config --global user.email a@lab.test
        git init -q; seq 500 | xargs mkdir
        for folder in *; do for file in $(seq 100); do echo $folder $file >$folder/$file; done; done
        git add .; git -c gc.auto=0 commit -qm first
        seq -f 'create refs/tags/v%g HEAD' 5000 | git update-ref --stdin; git gc -q; sleep 1; git status -s";
    format!(
        "test -d /tmp/large || (mkdir /tmp/large; cd /tmp/large; {fill}); cd /tmp/large; {script}"
    )
}

/// The same git commands outside and inside. They get two cores, since git does not wait for the holder.
fn git(name: &'static str, commands: &str) -> Workload {
    let time = |prefix| {
        in_large_repository(&format!(
            "taskset -c 0,1 {prefix} load start 3 sh -c '({commands}) >/dev/null'"
        ))
    };
    outside(
        name,
        &[("outside", Agentbox, time("")), ("inside", Agentbox, time("agentboxctl run --"))],
    )
}

/// In the order in which they run. Starts come before there are a thousand sandboxes on the
/// machine, and the flood of lookups is last, as it fills every table.
pub fn all() -> Vec<Workload> {
    let (bare, ours) = (("no firewall", Bare), ("agentbox", Agentbox));
    let containers = [("no firewall", BareContainer), ("agentbox", AgentboxContainer)];
    let scale = [
        ("1 sandbox, 5 rules", Agentbox),
        ("10,000 rules", ManyRules),
        ("1,000 sandboxes", ManySandboxes),
    ];
    let (ipset, dnsmasq) = (("iptables + ipset", Ipset), ("dnsmasq --nftset", Dnsmasq));

    let connect = "EACH=1 stopwatch connect 100 n0.example.test 7";
    // Verifying, or a slower curve, would add the same to both sides and flatter the firewall.
    // The first request includes the lookup.
    let tls = "curl -4ksS --curves X25519 --no-sessionid -o /dev/null -w '%{time_appconnect}e9\\n' \
        'https://n0.example.test/[0-20]' | tail -n 20";
    let lookup = |first| {
        format!("EACH=1 FIRST=$(({first} + ROUND % 25 * 40)) stopwatch lookup 40 example.test")
    };
    let bubblewrap = "load start 5 bwrap --unshare-user --unshare-pid --ro-bind / / --proc /proc --dev /dev true";
    let start = |first| {
        format!(
            "{first} for n in 1 2 3; do sleep 0.1; began=$(date +%s%N); echo $(($(agentboxctl run -- date +%s%N) - began)); done"
        )
    };
    let cgroup = kernel::slice().replace("agentbox.slice", "ready");
    vec![
        outside(
            "Start to exit of `true`, native",
            &[
                (
                    "bubblewrap entering a cgroup",
                    Bare,
                    format!("mkdir -p {cgroup}; CGROUP={cgroup}/cgroup.procs {bubblewrap}"),
                ),
                ("agentbox", Agentbox, "load start 5 agentboxctl run --native -- true".into()),
                (
                    "bubblewrap moved into a cgroup",
                    Bare,
                    format!("mkdir -p {cgroup}; MOVE_TO={cgroup}/cgroup.procs {bubblewrap}"),
                ),
                ("bubblewrap alone", Bare, bubblewrap.into()),
            ],
        ),
        outside(
            "Start to exit of `true`, native, by workspace",
            &[
                ("empty", Agentbox, in_workspace("empty", "true", "")),
                ("300 redacted files", Agentbox, redacted(300)),
                ("900 redacted files", Agentbox, redacted(900)),
                ("100 repositories", Agentbox, repositories(100)),
                ("300 repositories", Agentbox, repositories(300)),
            ],
        ),
        outside(
            "In a large repository",
            &[
                ("git status", Agentbox, in_large_repository("load start 3 git status -s")),
                ("start", Agentbox, in_large_repository(&start(""))),
                (
                    "start in an empty workspace",
                    Agentbox,
                    start("mkdir -p /tmp/none; cd /tmp/none;"),
                ),
                (
                    "start to exit",
                    Agentbox,
                    in_large_repository("load start 3 agentboxctl run -- true"),
                ),
            ],
        ),
        git("`git status` in a large repository", "git status"),
        git(
            "A commit in a large repository",
            "echo >>1/1; git commit -am next; git log --decorate -9",
        ),
        outside(
            "Start to exit of `true`, container",
            &[
                ("docker run", BareContainer, "load start 3 docker run --rm lab true".into()),
                (
                    "agentbox",
                    AgentboxContainer,
                    "load start 3 agentboxctl run --image lab -- true".into(),
                ),
            ],
        ),
        outside(
            "`true` in a running container",
            &[
                (
                    "docker exec",
                    BareContainer,
                    "load start 5 docker exec $(docker ps -q) true".into(),
                ),
                (
                    "the library",
                    AgentboxContainer,
                    "agentbox-holder --container time-exec 5".into(),
                ),
                (
                    "agentboxctl exec",
                    AgentboxContainer,
                    "load start 5 agentboxctl exec $(ls /run/agentboxd/sandboxes) true".into(),
                ),
            ],
        ),
        inside(
            "Connect, echo a byte, close",
            connect,
            &[bare, ours, ipset, ("Squid CONNECT", Squid)],
        )
        .finely(),
        inside("Connect, echo a byte, close, in a container", connect, &containers).finely(),
        inside("The same natively, at scale", connect, &scale).finely(),
        outside(
            "The same by a process of the host",
            &[
                ("agentbox stopped", Bare, connect.into()),
                ("1,000 sandboxes", ManySandboxes, connect.into()),
            ],
        )
        .finely(),
        inside("New TLS connection", tls, &[bare, ours, ipset]).finely(),
        inside("New TLS connection in a container", tls, &containers).finely(),
        inside("Send 1 MiB over TCP", "load stream 40 n0.example.test 9", &[bare, ours, ipset])
            .finely(),
        inside(
            "Send a datagram of 64 bytes",
            "load datagrams 4000 n0.example.test 9",
            &[bare, ours, ipset],
        )
        .finely(),
        inside(
            "Repeat a lookup and connect, with the upstream 1 ms away",
            &format!("EACH=1 stopwatch request 40 {FAR} 7"),
            &[bare, ours, dnsmasq],
        )
        .finely(),
        inside("Look up a new address", &lookup(0), &[bare, ours, dnsmasq]),
        inside("Look up a new address at scale", &lookup(1000), &scale),
        inside(
            "A lookup among 64 at once",
            "load lookups 2000 SERVER $((3000 + ROUND % 30 * 2000))",
            &[dnsmasq, ours, bare],
        ),
    ]
}

/// Each serves one client at a time: a thread for each would cost more than any firewall, and hide it.
pub fn serve(lab: &Lab) {
    lab.dns.point(FAR, [numbered(0)]);
    lab.dns.set_ttl(FAR, 60);
    lab.dns.set_delay(FAR, Duration::from_millis(1));
    let listen =
        |port| world::enter(|| TcpListener::bind((numbered(0), port))).expect("the port is free");
    let (echo, sink) = (listen(7), listen(9));
    thread::spawn(move || {
        for mut stream in echo.incoming().flatten() {
            let mut byte = [0];
            while stream.read_exact(&mut byte).and_then(|()| stream.write_all(&byte)).is_ok() {}
        }
    });
    thread::spawn(move || {
        for stream in sink.incoming().flatten() {
            let _ = io::copy(&mut io::BufReader::with_capacity(1 << 20, stream), &mut io::sink());
        }
    });
    // Never read: the kernel drops what does not fit, and the sender's cost is all that counts.
    std::mem::forget(world::enter(|| UdpSocket::bind((numbered(0), 9))).expect("the port is free"));
}
