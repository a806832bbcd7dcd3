//! The kernel's reader of server names agrees with rustls, on generated ClientHellos.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::TcpListener;
use std::sync::mpsc;
use std::{fs, thread};

use agentbox_lab::hello::{extension, server_name, sized};
use agentbox_lab::prelude::*;
use agentbox_lab::wait::PATIENCE;
use agentbox_lab::world;
use rand::prelude::*;
use rustls::server::Acceptor;

const SEED: u64 = 1;
const HELLOS: usize = 2000;
const FIRST_SOURCE_PORT: u16 = 10_000;
const ALLOWED: &str = "allowed.test";
const OTHERS: [&str; 8] = [
    "denied.test",
    "allowed.tes",
    "llowed.test",
    "xallowed.test",
    "www.allowed.test",
    "allowed.test.denied.test",
    "allowed.test\0.denied.test",
    "",
];

struct Hello {
    /// It has the allowed name, and no fault was put in it.
    is_sound: bool,
    segments: Vec<Vec<u8>>,
}

fn noise(rng: &mut StdRng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill_bytes(&mut bytes);
    bytes
}

fn cut(rng: &mut StdRng, mut bytes: &[u8], longest: usize) -> Vec<Vec<u8>> {
    let most = *[1, 7, 100, 1400, longest, longest].choose(rng).unwrap();
    let (most, mut parts) = (most.max(bytes.len() / 200), Vec::new());
    while !bytes.is_empty() {
        let (part, rest) = bytes.split_at(rng.gen_range(1..=most).min(bytes.len()));
        parts.push(part.to_vec());
        bytes = rest;
    }
    parts
}

fn generate(rng: &mut StdRng) -> Hello {
    let spell = |c: char| if rng.gen_ratio(1, 8) { c.to_ascii_uppercase() } else { c };
    let allowed: String = ALLOWED.chars().map(spell).collect();
    let other = *OTHERS.choose(rng).unwrap();
    let kind = rng.gen_range(0..12);
    let mut extensions = match kind {
        0 => vec![],
        1 => vec![server_name(&[&allowed]), server_name(&[other])],
        2 => vec![server_name(&[&allowed, other])],
        3 => vec![server_name(&[other, &allowed])],
        4 | 5 => vec![server_name(&[other])],
        _ => vec![server_name(&[&allowed])],
    };
    // Signature algorithms, without which rustls reads no further.
    extensions.push(extension(13, &sized(2, &[4, 3])));
    for unknown in 0x1000..0x1000 + rng.gen_range(0..12) {
        let decoy = server_name(&[[ALLOWED, other].choose(rng).unwrap()]);
        let length = *[0, 0, 1, 2, 30, 30, 300, 1200, 1200, 5000].choose(rng).unwrap();
        let content = if rng.gen_ratio(1, 4) { decoy } else { noise(rng, length) };
        extensions.push(extension(unknown, &content));
    }
    extensions.shuffle(rng);

    let (session, suites) = (rng.gen_range(0..=32), rng.gen_range(1..40));
    let body = [
        vec![3, 3],
        noise(rng, 32),
        sized(1, &noise(rng, session)),
        sized(2, &[0xc0, 0x2b].repeat(suites)),
        sized(1, &[0]),
        sized(2, &extensions.concat()),
    ];
    let mut message = [vec![1], sized(3, &body.concat())].concat();
    let damage = rng.gen_range(0..8);
    if damage == 0 {
        // Near a name, where the lengths are that a reader must get right.
        let name = message.windows(5).position(|it| it.eq_ignore_ascii_case(b".test"));
        let at = name.unwrap_or(20).saturating_sub(rng.gen_range(0..20));
        message[at] ^= 1 << rng.gen_range(0..8);
    }
    let records = cut(rng, &message, 1 << 14).into_iter();
    let mut stream: Vec<_> =
        records.flat_map(|it| [vec![22, 3, 1], sized(2, &it)].concat()).collect();
    if damage == 1 {
        let reach = stream.len().min(*[10, 200, usize::MAX].choose(rng).unwrap());
        stream[rng.gen_range(0..reach)] = rng.r#gen();
    }
    Hello { is_sound: kind > 5 && damage > 1, segments: cut(rng, &stream, 1 << 16) }
}

/// The name that rustls finds, which may be none, if it takes these bytes for a whole hello.
fn read_by_rustls(mut bytes: &[u8]) -> Option<Option<String>> {
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut bytes).ok()? > 0 {
        if let Some(accepted) = acceptor.accept().ok()? {
            let name = accepted.client_hello().server_name().map(str::to_ascii_lowercase);
            return Some(name.map(|name| name.trim_end_matches('.').to_owned()));
        }
    }
    None
}

/// What arrives of each hello, in order.
fn arrivals(shell: &mut Shell, listener: &TcpListener, port: u16, first: u16) -> Vec<Vec<u8>> {
    let ((sender, receiver), listener) = (mpsc::channel(), listener.try_clone().unwrap());
    thread::spawn(move || {
        for _ in 0..HELLOS {
            let ((mut stream, from), mut bytes) = (listener.accept().unwrap(), Vec::new());
            // A reset ends it too, and leaves what came before.
            let _ = stream.read_to_end(&mut bytes);
            sender.send((from.port(), bytes)).unwrap();
        }
    });
    shell.sh(format!("lookup-musl {ALLOWED} && replay {A} {port} {first} < hellos")).ok();
    let received = (0..HELLOS).map(|_| receiver.recv_timeout(PATIENCE).unwrap());
    received.collect::<BTreeMap<_, _>>().into_values().collect()
}

#[apply(on_native)]
fn what_rustls_would_serve_has_an_allowed_name_and_every_sound_hello_arrives(lab: &Lab) {
    const PORT: u16 = 8443;
    let rng = &mut StdRng::seed_from_u64(SEED);
    let hellos: Vec<_> = (0..HELLOS).map(|_| generate(rng)).collect();
    let mut file = Vec::new();
    for hello in &hellos {
        for segment in &hello.segments {
            let digits = segment.iter().flat_map(|byte| [byte >> 4, byte & 15]);
            file.extend(digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]).chain(*b" "));
        }
        file.push(b'\n');
    }
    fs::write(ALICE.workspace().join("hellos"), file).unwrap();
    let listener = world::enter(|| TcpListener::bind((A, PORT))).unwrap();
    // The lab's own server has 443, where the kernel insists on TLS.
    let redirect = format!(
        "table ip hellos {{ chain in {{ type nat hook prerouting priority dstnat
             tcp dport 443 dnat to {A}:{PORT}; }}; }}"
    );
    world::enter(|| ROOT.sh(format!("nft '{redirect}'")).ok());

    let is_stranger = |bytes: &&Vec<u8>| {
        read_by_rustls(bytes).is_some_and(|name| name.as_deref() != Some(ALLOWED))
    };
    let mut sandbox = lab.sandbox(format!("--allow {ALLOWED} --allow {ALLOWED}:{PORT}"));
    let first_port = |round| FIRST_SOURCE_PORT + round * HELLOS as u16;
    for (round, port) in [(0, 443), (1, PORT)] {
        let arrived = arrivals(&mut sandbox, &listener, port, first_port(round));
        for (number, (hello, bytes)) in hellos.iter().zip(&arrived).enumerate() {
            let name = read_by_rustls(bytes);
            assert!(!is_stranger(&bytes), "hello {number} got to port {port} for {name:?}");
            if hello.is_sound {
                assert!(*bytes == hello.segments.concat(), "hello {number} was cut on port {port}");
                assert_eq!(name, Some(Some(ALLOWED.into())), "hello {number}");
            }
        }
    }
    assert!(hellos.iter().filter(|hello| hello.is_sound).count() > HELLOS / 4);
    let unconfined = arrivals(&mut lab.unconfined(), &listener, 443, first_port(2));
    assert!(unconfined.iter().filter(is_stranger).count() > HELLOS / 10);
}
