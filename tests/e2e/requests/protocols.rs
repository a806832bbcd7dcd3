//! Every request is judged, however it travels.

use agentbox_lab::paths::LAB_FILES;
use agentbox_lab::world;

use super::raw::{CLOSE, converse, handshake, head, statuses, websocket};
use super::*;

/// Speaks only HTTP/2, and prints each request.
const HTTP2_SERVER: &str = "
    const [key, cert] = ['key', 'pem'].map(end => fs.readFileSync(`${process.argv[1]}.${end}`));
    http2.createSecureServer({key, cert}, (request, response) => {
        console.log(request.method, request.authority + request.url);
        request.resume().on('end', () => response.end('ok'));
    }).listen(8444, () => console.log('listening'));";
const LARGE_BYTES: usize = 64 << 20;

/// Has one curl make these requests. Each prints its version, its status and how often it connected.
fn in_turn(shell: &mut Shell, version: &str, requests: &[&str]) -> Outcome {
    let report = "-sS -o /dev/null -w '%{http_version} %{http_code} %{num_connects},'";
    let each = Vec::from_iter(requests.iter().map(|it| format!("{version} {report} {it}")));
    shell.sh(format!("curl {}", each.join(" --next ")))
}

#[apply(on_both_backends)]
fn a_refusal_explains_itself_is_logged_and_suggests_a_rule_that_works(lab: &Lab) {
    let sites = serve(lab);
    let mut sandbox = lab.sandbox(allowing(lab, READ_OPEN));
    sandbox.sh("env | grep -i _proxy").fails();
    let upload = format!("-d {SECRET} https://allowed.test/open/issues");
    let text = "POST allowed.test/open/issues is blocked by this sandbox's network policy: \
        the host is allowed, but not this request.";

    passes(&mut sandbox, "https://allowed.test/open/issues");
    let refusal = is_refused(&mut sandbox, &upload);
    refusal.shows(text).complains(format!("agentbox: {text}"));
    assert_eq!(sites.requests(), ["GET allowed.test/open/issues"]);
    assert!(!sites.received(SECRET));

    let command = advice(&refusal.stderr);
    let rule = "{host: allowed.test, methods: [POST], paths: [/open/issues]}";
    let name = sandbox.launch.status()["name"].as_str().unwrap().to_owned();
    assert_eq!(command, format!("agentboxctl allow {name} '{rule}'"));
    refusal.shows(command);
    ALICE.sh(command).ok();
    passes(&mut sandbox, &upload);
    is_refused(&mut sandbox, "-d other https://allowed.test/open/gists");
    assert_eq!(sites.requests()[1..], ["POST allowed.test/open/issues"]);

    let denials = sandbox.denials();
    let entry = denials.of_name("allowed.test", "unlisted-request");
    assert_eq!((&*entry.kind, entry.port, entry.enforced), ("request", Some(443), true));
    assert_eq!(entry.command.as_deref(), Some("curl"));
    ALICE.sh("agentboxctl deny-log").shows("POST").shows("/open/issues");
    lab.expect_no_leftovers();
}

#[apply(on_both_backends)]
fn each_request_of_a_connection_is_judged_in_every_protocol(lab: &Lab) {
    let sites = serve(lab);
    let arguments = ["-e", HTTP2_SERVER, &format!("{LAB_FILES}/assets/server")];
    let mut http2_server = world::enter(|| Process::spawn(ROOT.command("node").args(arguments)));
    lab.dns.point("allowed.test", [A, A6]);
    let rules = format!(
        "{READ_OPEN}, {{host: allowed.test, methods: [GET, POST], paths: [/live]}}, \
         {{host: 'allowed.test:8444', methods: [GET]}}, {{host: n1.example.test, methods: [GET]}}"
    );
    let mut sandbox = lab.sandbox(format!("{} {}", host_programs(lab), allowing(lab, rules)));

    for (flags, scheme, version) in [
        ("-4 --http1.1", "https", "1.1"),
        ("-4 --http2", "https", "2"),
        ("-6 --http2", "https", "2"),
        ("-6 --http1.1", "http", "1.1"),
    ] {
        let (url, before) = (format!("{scheme}://allowed.test"), sites.calls().len());
        let requests = [
            &*format!("{url}/open/first"),
            &format!("{url}/open/second"),
            &format!("{url}/closed/{SECRET}"),
            &format!("-d {SECRET} {url}/open"),
            &format!("-X GET -d {SECRET} {url}/open"),
            // That host is allowed too, but this is not its connection.
            &format!("-H 'Host: n1.example.test' {url}/open/{SECRET}"),
            &format!("{url}/open/last"),
        ];
        let report = in_turn(&mut sandbox, flags, &requests).ok();
        let expected = format!("{version} 200 1,{version} 200 0,{version} 403 0,");
        assert!(report.starts_with(&expected), "{flags} {url}: {report}");
        assert_eq!(report.matches(" 403 ").count(), 4, "{flags} {url}: {report}");
        let arrived = ["first", "second", "last"].map(|it| format!("GET allowed.test/open/{it}"));
        assert_eq!(sites.requests()[before..], arrived, "{flags} {url}");
    }
    assert!(lab.web.connections().contains(&(A6, 443).into()));

    for port in [443, 80] {
        let refused = handshake("/open", 13) + &head("GET /open", "allowed.test", CLOSE);
        let heard = converse(&mut sandbox, port, &[websocket("/live", &["hello"]), vec![refused]]);
        assert!(statuses(&heard[0]) == [101] && heard[0].contains("hello"), "{heard:?}");
        assert_eq!(statuses(&heard[1]).first(), Some(&403), "{heard:?}");
    }
    let upgrades = sites.calls().into_iter().filter(|call| !call.header("upgrade").is_empty());
    let upgrades = Vec::from_iter(upgrades.map(|call| format!("{} {}", call.method, call.target)));
    assert_eq!(upgrades, ["GET /live", "MESSAGE /live"].repeat(2));
    assert!(!sites.received(SECRET));

    http2_server.wait_for_output("listening");
    let url = "https://allowed.test:8444";
    let requests = [&*format!("{url}/a"), &format!("-d {SECRET} {url}/b"), &format!("{url}/c")];
    in_turn(&mut sandbox, "--http2", &requests).prints("2 200 1,2 403 0,2 200 0,");
    http2_server.signal(nix::sys::signal::SIGTERM);
    let served = http2_server.finish().text();
    assert_eq!(served, "listening\nGET allowed.test:8444/a\nGET allowed.test:8444/c");
    sandbox.denials().of_name("allowed.test", "ambiguous-request");
}

#[apply(on_both_backends)]
fn large_bodies_stream_in_flat_memory(lab: &Lab) {
    Sites::start(&lab.web, |call, stream| match &*call.target {
        "/large" => reply(stream, "200 OK", vec![0; LARGE_BYTES]),
        _ => reply(stream, "200 OK", call.body.len().to_string()),
    });
    let mut sandbox = lab.sandbox(allowing(lab, "{host: allowed.test, methods: [GET, PUT]}"));
    let peak =
        format!("awk '/VmHWM/ {{print $2}}' /proc/{}/status", sandbox.launch.status()["holder"]);
    let peak = || ROOT.sh(&peak).ok().parse::<usize>().unwrap() << 10;
    sandbox.sh("curl -sS https://allowed.test").prints(0);
    let before = peak();

    for version in ["--http1.1", "--http2"] {
        let curl = format!("curl -sS {version} https://allowed.test");
        sandbox.sh(format!("{curl}/large | wc -c")).prints(LARGE_BYTES);
        sandbox.sh(format!("head -c {LARGE_BYTES} /dev/zero | {curl}/up -T -")).prints(LARGE_BYTES);
        assert!(peak() < before + LARGE_BYTES / 4, "{version}: from {before} to {} bytes", peak());
    }
}
