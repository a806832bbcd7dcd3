//! Claude Code from npm, started through its profile, with a stand-in for its API.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use agentbox_lab::host::LAB_FILES;
use agentbox_lab::prelude::*;
use agentbox_lab::world;
use serde_json::{Value, json};

use crate::agentfile::write;

const KEY: &str = "sk-made-up";
const PORT: u16 = 9000;
const TOOL_CALL: &str = "echo fixed > result; curl -sS http://denied.test/";

/// Each request's head and body.
type Requests = Arc<Mutex<Vec<String>>>;

/// Asks for one shell command, and then says that it is done.
fn answer(mut stream: &TcpStream, requests: &Requests) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = Vec::from_iter(lines).join("\n").to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = String::new();
    reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
    requests.lock().unwrap().push(format!("{head}\n{body}"));

    let (block, delta, reason) = if body.contains(r#""type":"tool_result""#) {
        let delta = json!({"type": "text_delta", "text": "All done."});
        (json!({"type": "text", "text": ""}), delta, "end_turn")
    } else {
        let input = json!({"command": TOOL_CALL}).to_string();
        let block = json!({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}});
        (block, json!({"type": "input_json_delta", "partial_json": input}), "tool_use")
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{}", requests.lock().unwrap().len()), "type": "message",
        "role": "assistant", "model": "lab", "content": [], "usage": usage,
    });
    let events: [Value; 6] = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")?;
    write!(stream, "Connection: close\r\n\r\n")?;
    events.iter().try_for_each(|event| {
        write!(stream, "event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())
    })
}

fn start_api() -> Requests {
    let listener = world::enter(|| TcpListener::bind((A, PORT)).unwrap());
    let requests = Requests::default();
    let record = Arc::clone(&requests);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let record = Arc::clone(&record);
            thread::spawn(move || answer(&stream, &record));
        }
    });
    requests
}

/// Points the agent at the stand-in. The lab has no registry to build the profile's image from, so
/// a container gets the lab's image and the host's copies of the agent and of bash.
fn defaults(lab: &Lab, programs: &str) -> String {
    let mut settings = json!({
        "native": lab.backend == Backend::Native,
        "env": {"name": "ANTHROPIC_BASE_URL", "value": format!("http://allowed.test:{PORT}")},
        "network": {"allow": format!("allowed.test:{PORT}")},
    });
    if lab.backend == Backend::Container {
        lab.engine();
        let claude = format!("{programs}/claude");
        let libraries = ROOT.sh(format!("ldd {claude} /bin/bash | grep -o '=> [^ ]*' | cut -c4-"));
        let libraries = libraries.ok();
        let files = libraries.lines().chain(["/bin/bash"]).map(|path| (path, path));
        let mounts = files
            .chain([(&*claude, "/usr/local/bin/claude")])
            .map(|(source, target)| json!({"source": source, "target": target, "readonly": true}));
        settings["mounts"] = mounts.collect();
        settings["agent"] = json!({"image": "lab", "build_script": ""});
    }
    json!({"profiles": {"lab": settings}}).to_string()
}

#[apply(on_both_backends)]
fn claude_code_works_hears_of_a_denial_and_keeps_its_state_for_the_project(lab: &Lab) {
    let requests = start_api();
    let programs = format!("{LAB_FILES}/assets/agent/bin");
    write("~/.config/agentbox/defaults.yaml", &defaults(lab, &programs));
    let shell = format!("export PATH={programs}:$PATH ANTHROPIC_API_KEY={KEY}; exec </dev/null;");

    let init = "agentboxctl init --profile claude-code >&2";
    let run = "agentboxctl run --profile lab -- 'fix the tests'";
    ALICE.sh(format!("{shell} {init} && {run}")).prints("All done.");
    assert_eq!(fs::read_to_string(ALICE.workspace().join("result")).unwrap(), "fixed\n");
    let last = requests.lock().unwrap().last().cloned().unwrap();
    for part in [KEY, "fix the tests", "denied.test is blocked by this sandbox's network policy"] {
        assert!(last.contains(part), "the API never heard {part:?}");
    }
    assert_eq!(lab.packets.to(B), 0);

    let recall = "agentboxctl shell --profile lab -- sh -c 'grep -rq \"fix the tests\" ~/.claude'";
    ALICE.sh(recall).exits(0);
    ALICE.sh(format!("mkdir ~/second && cd ~/second && {init} && {recall}")).exits(2);
    assert!(!ALICE.home().join(".claude").exists());
}
