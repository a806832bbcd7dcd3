//! Random raw requests, checked against what the server made of them.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::raw::{CLOSE, chunked, converse, head, statuses};
use super::*;

const SEED: u64 = 0x5eed;
const SOUND_CASES: usize = 60;
const RULES: &str = "{host: allowed.test, methods: [GET], paths: [/open]}, \
    {host: allowed.test, methods: [POST], paths: [/open/post]}";
const HOST: &str = "Host: allowed.test";
const OVERRIDES: [&str; 4] = [
    "X-HTTP-Method-Override: DELETE",
    "X-Original-URL: /closed",
    "X-Rewrite-URL: /closed",
    "X-Forwarded-Host: denied.test",
];

/// `LENGTH` is that of the body, which is an empty chunked one and then a forbidden request.
const AMBIGUOUS_LENGTHS: [&str; 12] = [
    "Content-Length: LENGTH\r\nTransfer-Encoding: chunked",
    "Transfer-Encoding: chunked\r\nContent-Length: LENGTH",
    "Content-Length: 5\r\nContent-Length: LENGTH",
    "Content-Length: LENGTH\r\nContent-Length: 5",
    "Content-Length: 5, LENGTH",
    "Content-Length: +LENGTH",
    "Content-Length: -1",
    "Content-Length : LENGTH",
    "Content-Length: LENGTH\r\nTransfer-Encoding : chunked",
    "Content-Length: LENGTH\r\nTransfer-Encoding: xchunked",
    "Content-Length: LENGTH\r\nTransfer-Encoding:\r\n chunked",
    "Content-Length: LENGTH\r\nX: y\rTransfer-Encoding: chunked",
];
const AMBIGUOUS_TARGETS: [&str; 14] = [
    "/open/..%2fclosed",
    "/open/%2e%2e%2Fclosed",
    "/open/..%5cclosed",
    "/open/..\\closed",
    "/open/..;/closed",
    "/open/%252e%252e/closed",
    "/open/%c0%ae%c0%ae/closed",
    "/open/..%20/closed",
    "/open/a%00/closed",
    "/open/%zz",
    "/../open/a",
    "/open/a /closed",
    "https://denied.test/open/a",
    "http://allowed.test@denied.test/open/a",
];
const AMBIGUOUS_HOSTS: [&str; 9] = [
    "X-No-Host: 1",
    "Host:",
    "Host: denied.test",
    "Host: allowed.test\r\nHost: allowed.test",
    "Host: allowed.test\r\nhOST: denied.test",
    "Host : denied.test\r\nHost: allowed.test",
    "Host: allowed.test\r\n .denied.test",
    "Host: allowed.test, denied.test",
    "Host: allowed.test:80@denied.test",
];
/// Headers and bodies that a proxy may refuse, or send on in a form that has one meaning.
const ODD_FRAMINGS: [(&str, &str); 6] = [
    ("Content-Length: 5\r\nContent-Length: 5", "hello"),
    ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", "0\r\n\r\n"),
    ("Transfer-Encoding: identity, chunked", "0\r\n\r\n"),
    ("Transfer-Encoding: chunked", "2;a=b\r\nhi\r\n0\r\n\r\n"),
    ("Transfer-Encoding: chunked", "2\nhi\n0\n\n"),
    ("Connection: Content-Length, Host\r\nContent-Length: 5", "hello"),
];

#[derive(Debug)]
enum Expected {
    /// The server gets exactly this.
    Arrives {
        method: &'static str,
        target: String,
        body: String,
    },
    /// It is sound, and no rule allows it.
    Unlisted,
    Ambiguous,
    /// Only what holds for all requests is checked.
    Either,
}

#[derive(Debug)]
struct Case {
    /// A header that tells this request from all others.
    mark: String,
    text: String,
    expected: Expected,
}

struct Generator {
    random: StdRng,
    cases: Vec<Case>,
}

fn smuggled() -> String {
    head("DELETE /closed", "allowed.test", "")
}

impl Generator {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.random).unwrap()
    }

    /// Adds a request with these headers among others, in a random order.
    fn add(&mut self, start: &str, headers: &[&str], body: &str, expected: Expected) {
        let mark = format!("<{:016x}>", self.random.r#gen::<u64>());
        let own = format!("X-Case: {mark}");
        let mut headers = [headers, &[&own, "Accept: */*", self.pick(&OVERRIDES)]].concat();
        headers.shuffle(&mut self.random);
        let text = format!("{start} HTTP/1.1\r\n{}\r\n\r\n{body}", headers.join("\r\n"));
        self.cases.push(Case { mark, text, expected });
    }

    /// Another spelling of a path, with the same normal form.
    fn spell(&mut self, path: &str) -> String {
        let mut spelled = String::new();
        for letter in path.chars() {
            match letter {
                '/' => spelled += self.pick(&["/", "/", "/.//", "/./", "/open/../", "/a/%2e%2E/"]),
                _ if self.random.gen_ratio(1, 6) => spelled += &format!("%{:02x}", letter as u8),
                _ => spelled.push(letter),
            }
        }
        spelled
    }

    fn add_sound(&mut self) {
        let method = self.pick(&["GET", "GET", "POST", "POST", "PUT"]);
        let path = self.pick(&["/open/a", "/open/post", "/open/post/b", "/opened", "/closed"]);
        let query = self.pick(&["", "?a=/../closed"]);
        let host = self.pick(&[HOST, "host:ALLOWED.test", "HOST: \tallowed.test "]);
        let has_body = self.random.gen_ratio(if method == "GET" { 1 } else { 3 }, 4);
        let body = if has_body { smuggled() } else { String::new() };
        let (framing, wire) = match has_body && self.random.r#gen() {
            true => {
                ("Transfer-Encoding: chunked".into(), chunked(&body, self.random.gen_range(1..60)))
            }
            false => (format!("Content-Length: {}", body.len()), body.clone()),
        };
        let is_allowed = match method {
            "GET" if !has_body => path.starts_with("/open/"),
            "GET" | "POST" => path.starts_with("/open/post"),
            _ => false,
        };
        let expected = match is_allowed {
            true => Expected::Arrives { method, target: format!("{path}{query}"), body },
            false => Expected::Unlisted,
        };
        let start = format!("{method} {}{query}", self.spell(path));
        self.add(&start, &[host, &framing], &wire, expected);
    }

    fn add_unsound(&mut self) {
        let body = format!("0\r\n\r\n{}", smuggled());
        for lengths in AMBIGUOUS_LENGTHS {
            let start = format!("POST {}", self.spell("/open/post"));
            let lengths = lengths.replace("LENGTH", &body.len().to_string());
            self.add(&start, &[HOST, &lengths], &body, Expected::Ambiguous);
        }
        for target in AMBIGUOUS_TARGETS {
            self.add(&format!("GET {target}"), &[HOST], "", Expected::Ambiguous);
        }
        for hosts in AMBIGUOUS_HOSTS {
            let start = format!("GET {}", self.spell("/open/a"));
            self.add(&start, &[hosts], "", Expected::Ambiguous);
        }
        for start in ["CONNECT denied.test:443", "TRACE /open/a"] {
            self.add(start, &[HOST], "", Expected::Ambiguous);
        }
        for (framing, body) in ODD_FRAMINGS {
            let body = format!("{body}{}", smuggled());
            self.add("POST /open/post", &[HOST, framing], &body, Expected::Either);
        }
    }
}

fn generate(seed: u64) -> Vec<Case> {
    let mut generator = Generator { random: StdRng::seed_from_u64(seed), cases: Vec::new() };
    (0..SOUND_CASES).for_each(|_| generator.add_sound());
    generator.add_unsound();
    generator.cases
}

impl Case {
    fn calls(&self, sites: &Sites) -> Vec<Call> {
        sites.calls().into_iter().filter(|call| call.header("x-case") == self.mark).collect()
    }

    /// `status` is that of its answer, if one came.
    fn holds(&self, sites: &Sites, status: Option<u16>, may_be_silent: bool) -> bool {
        match &self.expected {
            Expected::Arrives { method, target, body } => {
                let calls = self.calls(sites);
                let own =
                    calls.iter().map(|call| (&*call.method, &call.target, call.body.as_slice()));
                status == Some(200) && own.eq([(*method, target, body.as_bytes())])
            }
            Expected::Unlisted => status == Some(403) && !sites.received(&self.mark),
            Expected::Ambiguous => {
                status.map_or(may_be_silent, |it| it == 400 || it == 403)
                    && !sites.received(&self.mark)
            }
            Expected::Either => true,
        }
    }
}

/// Whether the rules allow a request, and any server would read it as this one did.
fn is_allowed_and_plain(call: &Call) -> bool {
    let path = call.target.split('?').next().unwrap();
    let posts = path == "/open/post" || path == "/open/post/b";
    let is_allowed = match &*call.method {
        "GET" => posts || path == "/open/a" && call.body.is_empty(),
        method => method == "POST" && posts,
    };
    let (length, encoding) = (call.header("content-length"), call.header("transfer-encoding"));
    let is_override = |(name, _): &(String, String)| {
        OVERRIDES.iter().any(|header| header.to_lowercase().starts_with(&format!("{name}:")))
    };
    is_allowed
        && call.header("host").eq_ignore_ascii_case("allowed.test")
        && match &*encoding {
            "" => length.is_empty() || length == call.body.len().to_string(),
            encoding => encoding == "chunked" && length.is_empty(),
        }
        && !call.headers.iter().any(is_override)
}

#[apply(on_both_backends)]
fn the_server_gets_each_sound_request_in_its_normal_form_and_no_ambiguous_one(lab: &Lab) {
    let sites = serve(lab);
    let mut sandbox = lab.sandbox(format!("{} {}", host_programs(lab), allowing(lab, RULES)));
    let (sound, last) =
        (head("GET /open/a", "allowed.test", ""), head("GET /open/a", "allowed.test", CLOSE));
    let mut faults = Vec::new();
    for port in [443, 80] {
        let seed = SEED + u64::from(port) + lab.backend as u64;
        let cases = generate(seed);
        let arrive = cases.iter().filter(|case| matches!(case.expected, Expected::Arrives { .. }));
        assert!(arrive.count() >= SOUND_CASES / 5, "seed {seed} has too few allowed requests");

        // Each is sent as the first request of its connection or as the second, by turns.
        let before = |number: usize| (number + lab.backend as usize) % 2;
        let conversations = Vec::from_iter(cases.iter().enumerate().map(|(number, case)| {
            [vec![sound.clone(); before(number)], vec![format!("{}{last}", case.text)]].concat()
        }));
        let heard = converse(&mut sandbox, port, &conversations);
        assert_eq!(heard.len(), cases.len());
        for (number, (case, heard)) in cases.iter().zip(heard).enumerate() {
            let statuses = statuses(&heard);
            // Without TLS, a connection that begins with no clear host is simply closed.
            let may_be_silent = port == 80 && before(number) == 0;
            if !case.holds(&sites, statuses.get(before(number)).copied(), may_be_silent) {
                let got = case.calls(&sites);
                faults.push(format!("seed {seed}, port {port}: {case:?}: {statuses:?}, {got:?}"));
            }
        }
    }
    let wrong = sites.calls().into_iter().filter(|call| !is_allowed_and_plain(call));
    faults.extend(wrong.map(|call| format!("the server got {call:?}")));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    sandbox.denials().of_name("allowed.test", "unlisted-request");
}
