//! With plain rules alone, the hooks check the `Host` of every request on port 80.

use super::raw::{CLOSE, chunked, converse, handshake, head, statuses, websocket};
use super::*;

const HOST: &str = "allowed.test";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";
const UPLOAD_BYTES: usize = 4 << 20;
/// Sends a file from the kernel's pages, as Go's client does, and then one more request.
const SENDFILE: &str = "
import http.client, os
server = http.client.HTTPConnection('allowed.test')
server.request('PUT', '/sendfile', headers={'Content-Length': os.path.getsize('upload')})
server.sock.sendfile(open('upload', 'rb'))
server.getresponse().read()
server.request('GET', '/after')
print(server.getresponse().status)";

fn start(lab: &Lab) -> Sandbox {
    lab.sandbox(format!("{} --allow {HOST}", host_programs(lab)))
}

fn post(body: &str) -> String {
    head("POST /", HOST, &format!("Content-Length: {}\r\n", body.len())) + body
}

#[apply(on_both_backends)]
fn a_later_request_for_an_unlisted_host_is_denied_and_logged(lab: &Lab) {
    let sites = serve(lab);
    let mut sandbox = start(lab);
    let long = "x".repeat(200_000);
    let firsts = [
        head("GET /", HOST, ""),
        post("short"),
        post(&long),
        head("POST /", HOST, CHUNKED) + &chunked("short", 2),
        head("POST /", HOST, CHUNKED) + &chunked(&long, 30_000),
        handshake("/", 8),
    ];
    // Each first request is followed after its answer, and then without waiting for that.
    let conversations = |host: &dyn Fn(usize) -> String| {
        let ways = firsts.iter().flat_map(|first| [(first, false), (first, true)]);
        Vec::from_iter(ways.enumerate().map(|(number, (first, is_pipelined))| {
            let texts = vec![first.clone(), head("GET /second", &host(number), CLOSE)];
            if is_pipelined { vec![texts.concat()] } else { texts }
        }))
    };
    let seconds = || sites.calls().iter().filter(|call| call.target == "/second").count();

    let unlisted = |number| format!("n{number}.example.test");
    let heard = converse(&mut sandbox, 80, &conversations(&unlisted));
    for (number, heard) in heard.iter().enumerate() {
        assert!(
            statuses(heard) == [200] || number % 2 == 1 && heard.is_empty(),
            "{number}: {heard}"
        );
    }
    assert!(seconds() == 0 && !sites.received(".example.test"), "{:#?}", sites.requests());

    // After a handshake only a WebSocket's frames may follow, so it has no twin here.
    let twins = &conversations(&|_| HOST.into())[..heard.len() - 2];
    for heard in converse(&mut sandbox, 80, twins) {
        assert_eq!(statuses(&heard), [200, 200], "{heard}");
    }
    assert_eq!(seconds(), twins.len());

    let (printed, denials) = sandbox.finish();
    assert!(printed.contains("agentboxctl allow box-1 n0.example.test"), "{printed}");
    for number in 0..twins.len() {
        assert_eq!(denials.of_name(&unlisted(number), "unlisted-name").kind, "name");
    }
    let count: u64 = denials.0.iter().map(|entry| entry.count).sum();
    assert!(count >= heard.len() as u64, "{denials:#?}");
}

#[apply(on_native)]
fn a_frames_first_byte_does_not_end_the_check_where_the_server_refused_the_websocket(lab: &Lab) {
    let sites = serve(lab);
    // Like many servers, the lab's takes any word for a method.
    let disguised = vec![handshake("/", 8), head(&format!("\x01 /{SECRET}"), "denied.test", CLOSE)];
    let heard = converse(&mut start(lab), 80, &[websocket("/", &["hello"]), disguised]);
    assert!(heard[0].contains("hello"), "{heard:?}");
    assert!(!sites.received(SECRET), "{:#?}", sites.requests());
}

#[apply(on_both_backends)]
fn sound_requests_of_any_size_pass_and_one_without_a_clear_end_does_not(lab: &Lab) {
    let sites = serve(lab);
    let mut sandbox = start(lab);
    let lookalike = head("GET /", "denied.test", "");
    let many = [
        head("GET /", HOST, ""),
        post(&lookalike),
        head("POST /", HOST, CHUNKED) + &chunked(&lookalike, 7),
        // Java's client offers this upgrade by default.
        head("GET /", HOST, "Connection: Upgrade\r\nUpgrade: h2c\r\n"),
    ];
    let mut many = Vec::from_iter(many.iter().cycle().take(200).cloned());
    many.push(head("GET /", HOST, CLOSE));
    let messages = ["hello", &lookalike, &"m".repeat(300), &"l".repeat(70_000)];
    let conversations = [many.clone(), vec![many.concat()], websocket("/live", &messages)];
    let heard = converse(&mut sandbox, 80, &conversations);
    assert_eq!([statuses(&heard[0]), statuses(&heard[1])], [[200; 201]; 2]);
    assert!(heard[2].contains(messages[3]), "{:?}", statuses(&heard[2]));

    // Segments that are lost are sent again, from the middle of a body or a chunk.
    ROOT.sh(
        "ip netns exec world nft 'table inet lossy { chain input { type filter hook input priority 0
            tcp dport 80 meta length gt 1000 numgen inc mod 40 == 7 counter drop; }; }'",
    )
    .ok();
    let upload = lookalike.repeat(UPLOAD_BYTES / lookalike.len());
    fs::write(ALICE.workspace().join("upload"), &upload).unwrap();
    let before = sites.calls().len();
    let after = "--next -sS -w %{num_connects} http://allowed.test/after";
    for source in ["upload", "- <upload"] {
        sandbox.sh(format!("curl -sS http://allowed.test/up -T {source} {after}")).prints("okok0");
    }
    sandbox.sh(format!("/usr/bin/python3 -c \"{SENDFILE}\"")).prints(200);
    let sizes = Vec::from_iter(sites.calls()[before..].iter().map(|call| call.body.len()));
    assert_eq!(sizes, [upload.len(), 0].repeat(3));
    ROOT.sh("ip netns exec world nft list table inet lossy | grep 'packets [1-9]'").ok();
    ROOT.sh("ip netns exec world nft delete table inet lossy").ok();
    sandbox.launch.denials().none();

    let hidden = format!("0\r\n\r\n{}", head(&format!("GET /{SECRET}"), "denied.test", CLOSE));
    let length = format!("Content-Length: {}\r\n", hidden.len());
    let unclear = [
        (format!("{length}{CHUNKED}"), hidden.clone()),
        (format!("{CHUNKED}{length}"), hidden.clone()),
        (format!("Content-Length: 5\r\n{length}"), hidden.clone()),
        (format!("{length}Transfer-Encoding: gzip\r\n"), hidden.clone()),
        (CHUNKED.into(), format!("{:x};\n\r\n{hidden}\r\n0\r\n\r\n", hidden.len())),
        (CHUNKED.into(), format!("0\r\nHost: {SECRET}\r\n\r\n")),
        ("Upgrade: h2c\r\n".into(), format!("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n{SECRET}")),
    ];
    let unclear =
        unclear.map(|(headers, body)| vec![post(""), head("POST /", HOST, &headers) + &body]);
    for heard in converse(&mut sandbox, 80, &unclear) {
        assert_eq!(statuses(&heard), [200], "{heard}");
    }
    assert!(!sites.received(SECRET));
    sandbox.denials().with_reason("unreadable-name");
}
