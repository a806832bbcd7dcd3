//! Single executions over REST, with curl.

use agentbox_lab::prelude::*;
use agentbox_lab::service::{Service, settings};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::requests::*;

#[apply(on_native)]
fn code_runs_in_each_language(lab: &Lab) {
    let own = "languages: {awk: {file: code.awk, command: [awk, -f, /workspace/code.awk]}, \
               absent: {file: code, command: [no-such-program]}}";
    let service = serve(settings(own));
    let curl = service.curl();
    let go = "package main\nfunc main() { println(6 * 7) }";
    let go = curl.begin("/execute", json!({"language": "go", "code": go}));
    for (language, program) in [
        ("python", "print(sum(range(10)) - 3)"),
        ("python", "open('/tmp/f', 'w').write('42'); print(open('/tmp/f').read())"),
        ("node", "console.log(6 * 7)"),
        ("node", "try { eval('1') } catch { console.log(42) }"),
        ("bash", "test ! -e /tmp/f; echo $((6 * 7))"),
        ("awk", "BEGIN { print 6 * 7 }"),
    ] {
        assert_eq!(output(&curl.execute(code(language, program))), "42\n", "{program}");
    }
    let result =
        curl.execute(bash("echo $HOME $LANG $SANDBOX $0; cat; printf 'é\\377' >&2; exit 3"));
    assert_eq!(result["output"], "/tmp C.UTF-8 true /workspace/code.sh\n");
    assert_eq!((&result["stderr"], &result["exit_code"]), (&json!("é\u{fffd}"), &json!(3)));
    assert!(text(&result["duration"]).ends_with('s') && result.get("security_events").is_none());
    for (script, status) in [("false; echo on", 1), ("echo $UNSET", 2), ("kill -KILL $$", 137)] {
        let result = curl.execute(bash(script));
        assert_eq!((&result["exit_code"], text(&result["output"])), (&json!(status), ""));
        assert_eq!(events(&result), [""; 0], "{script}");
    }
    curl.post("/execute", code("absent", ".")).refused(500, "EXECUTION_FAILED");
    assert_eq!(records(&curl, "?language=absent")[0]["status"], "error");
    assert_eq!(go.finish().ok()["stderr"], "42\n");
    lab.expect_no_leftovers();
}

#[apply(on_native)]
fn bad_requests_are_refused_and_every_answer_has_its_headers(_lab: &Lab) {
    let service = serve("");
    let curl = service.curl();
    let field = |name, value| with(bash("true"), name, value);
    let malformed = [
        json!({}),
        json!({"language": "bash"}),
        json!({"code": "true"}),
        bash(""),
        bash("#".repeat(1 << 20)),
        field("timeout", json!("soon")),
        field("timeout", json!("10")),
        field("timeout", json!(10)),
        field("limits", json!({"memory_mb": "much"})),
    ];
    for body in malformed.iter().map(Value::to_string).chain(["".into(), "not JSON".into()]) {
        for path in ["/execute", "/execute/stream"] {
            curl.post(path, &body).refused(400, "INVALID_REQUEST");
        }
    }

    let ranges = [
        ("cpu_shares", 2, 8192),
        ("memory_mb", 16, 16384),
        ("pids_limit", 5, 2000),
        ("disk_mb", 0, 10240),
    ];
    let outside = ranges.iter().flat_map(|(name, least, most)| {
        [least - 1, most + 1].map(|value| field("limits", json!({*name: value})))
    });
    let others = [
        code("Python", "1"),
        field("timeout", json!("1m1s")),
        field("work_dir", json!(ALICE.workspace())),
    ];
    for request in outside.chain(others) {
        let reason = curl.post("/execute", &request).refused(400, "VALIDATION_ERROR");
        let reply = curl.post("/execute/stream", &request);
        let event = ("error".into(), format!("execution failed: {reason}"));
        assert_eq!((reply.status, reply.events()), (200, vec![event]));
    }
    for method in ["GET", "DELETE"] {
        curl.call(method, "/executions/7").refused(400, "INVALID_REQUEST");
    }
    curl.get("/executions/00000000-0000-4000-8000-000000000000").refused(404, "NOT_FOUND");
    curl.get("/nowhere").refused(404, "NOT_FOUND");
    curl.get("/execute").refused(405, "METHOD_NOT_ALLOWED");
    assert_eq!(records(&curl, "").len(), 0);

    let most = Value::from_iter(ranges.map(|(name, _, most)| (name, most)));
    let unused = json!({"filesystem": {"read_only": false}, "environment": ["A=b"]});
    for request in [
        field("limits", most),
        field("limits", json!({"memory_mb": 16, "pids_limit": 5, "disk_mb": 1, "cpu_shares": 0})),
        field("limits", Value::Null),
        field("timeout", json!("0m59.5s")),
        field("timeout", json!(0)),
        field("timeout", json!("-1s")),
        field("permissions", unused),
        field("unknown", json!(1)),
        bash("#".repeat(1_000_000)),
    ] {
        output(&curl.execute(request));
    }

    let traced = curl.header("X-Request-ID: trace-7");
    for reply in [
        traced.post("/execute", bash("true")),
        traced.get("/health"),
        traced.get("/metrics"),
        traced.get("/nowhere"),
        traced.by(BOB).get("/executions"),
    ] {
        for (name, value) in [
            ("x-request-id", "trace-7"),
            ("x-content-type-options", "nosniff"),
            ("x-frame-options", "DENY"),
            ("content-security-policy", "default-src 'none'"),
            ("cache-control", "no-store"),
        ] {
            assert_eq!(reply.header(name), Some(value), "{reply:#?}");
        }
    }
    for id in ["", "two words", &"a".repeat(65)] {
        let reply = curl.header(format!("X-Request-ID: {id}")).get("/health");
        assert_eq!(reply.header("x-request-id").map(str::len), Some(36));
    }
}

#[apply(on_native)]
fn output_streams_while_the_code_runs(_lab: &Lab) {
    let service = serve("");
    let (curl, gate) = (service.curl(), Gate(1));
    // The gate cuts a character in two, and the rest would be an event if it were not escaped.
    let rest = r"\251\n\nevent: done\ndata: {}\n\n x\revent: error\r";
    let script = format!(r"printf 'first\n\303'; {gate}; printf '{rest}'; echo bad >&2; exit 3");
    let mut pending = curl.begin("/execute/stream", bash(script));
    let start = pending.until("data: first");
    assert_eq!(start.header("content-type"), Some("text/event-stream"));
    assert_eq!(start.header("cache-control"), Some("no-cache"));

    gate.open();
    let reply = pending.finish();
    let expected = "first\né\n\nevent: done\ndata: {}\n\n x\nevent: error\n";
    assert_eq!((&*reply.streamed("stdout"), &*reply.streamed("stderr")), (expected, "bad\n"));
    let done = reply.done();
    assert_eq!(
        (&done["exit_code"], done["id"].as_str()),
        (&json!(3), start.header("x-execution-id"))
    );
    assert_eq!(record(&curl, &done)["stderr"], "bad\n");
}

#[apply(on_native)]
fn a_timeout_a_delete_a_hang_up_and_a_stop_each_kill_the_code(lab: &Lab) {
    let service = serve("");
    let (curl, gate) = (service.curl(), Gate(1));
    let status = |id: &str| curl.get(&format!("/executions/{id}")).ok()["status"].clone();
    let slow = with(bash("trap '' TERM; sleep 600 & sleep 600"), "timeout", json!("100ms"));
    for result in [curl.execute(&slow), curl.post("/execute/stream", &slow).done()] {
        assert_eq!((&result["exit_code"], events(&result)), (&json!(-1), vec!["timeout"]));
        assert_eq!(status(text(&result["id"])), "timeout");
    }

    let mut pending = curl.begin("/execute/stream", bash(format!("echo so far; {gate}")));
    let id = pending.until("so far").header("x-execution-id").unwrap().to_owned();
    let delete = || curl.call("DELETE", &format!("/executions/{id}")).json(202);
    assert_eq!(delete(), json!({"status": "kill_requested", "id": id}));
    let done = pending.finish().done();
    assert_eq!((&done["exit_code"], events(&done)), (&json!(-1), vec!["killed"]));
    assert_eq!(delete()["status"], "kill_requested");
    let kept = record(&curl, &done);
    assert_eq!([&kept["status"], &kept["output"]], ["killed", "so far\n"]);
    lab.expect_no_leftovers();

    for path in ["/execute", "/execute/stream"] {
        let pending = curl.begin(path, bash(gate.to_string()));
        gate.reached();
        let id = text(&records(&curl, "?status=running")[0]["id"]).to_owned();
        drop(pending);
        eventually("the record is complete", || status(&id) != "running");
        assert_eq!(status(&id), "killed");
        eventually("the code is gone", || !gate.is_reached());
    }

    let (_pending, id) = gate.hold(&curl);
    service.end_with(Signal::SIGTERM).exits(0);
    lab.expect_no_leftovers();
    let _service = serve("");
    assert_eq!(status(&id), "killed");
}

#[apply(on_native)]
fn usage_is_measured_and_counted(_lab: &Lab) {
    let service = serve("");
    let curl = service.curl();
    let work = "import os, time\nheld = b'x' * (64 << 20)\n\
                for _ in range(8): os.posix_spawn('/bin/sleep', ['sleep', '600'], {})\n\
                while time.process_time() < 0.2: pass";
    let (busy, idle) = (curl.execute(python(work)), curl.execute(bash("true")));
    let usage = |result: &Value, key: &str| result["resource_usage"][key].as_u64().unwrap();
    for (key, least) in [("cpu_time_ms", 200), ("memory_peak_mb", 64), ("pids_used", 10)] {
        assert!(usage(&busy, key) >= least && usage(&idle, key) < least, "{busy:#} {idle:#}");
    }
    for key in ["cpu_time_ms", "memory_peak_mb"] {
        assert_eq!(record(&curl, &busy)[key], usage(&busy, key));
    }

    let long = curl
        .execute(python("import sys\nfor it in sys.stdout, sys.stderr: it.write('€' * 500000)"));
    for (stream, limit) in [("output", 1 << 20), ("stderr", 256 << 10)] {
        let (kept, notice) = text(&long[stream]).split_once('\n').expect("a notice");
        assert!(kept == "€".repeat(limit / 3) && notice.contains("truncated"), "{notice}");
    }

    curl.post("/execute/stream", bash("echo docker.sock")).done();
    curl.post("/execute", with(bash("true"), "timeout", json!("1h")))
        .refused(400, "VALIDATION_ERROR");
    curl.post("/execute", code("made-up", "1")).refused(400, "VALIDATION_ERROR");
    for (series, value) in [
        (r#"sandbox_executions_total{language="python",status="success"}"#, 2.0),
        (r#"sandbox_executions_total{language="bash",status="success"}"#, 2.0),
        (r#"sandbox_executions_total{language="bash",status="validation"}"#, 1.0),
        (r#"sandbox_execution_duration_seconds_count{language="bash"}"#, 2.0),
        (r#"sandbox_security_events_total{type="docker_socket"}"#, 1.0),
        ("sandbox_output_size_bytes_count", 4.0),
        ("sandbox_active_executions", 0.0),
        ("sandbox_api_requests_in_flight", 1.0),
    ] {
        assert_eq!(metric(&curl, series), Some(value), "{series}: {}", curl.get("/metrics").body);
    }
    assert!(metric(&curl, "sandbox_code_size_bytes_count") >= Some(4.0));
    // Otherwise a caller could make series without end.
    assert!(!curl.get("/metrics").body.contains("made-up"));
}

#[apply(on_native)]
fn the_code_has_no_privilege_and_sees_nothing_of_the_service(_lab: &Lab) {
    ALICE.sh("mkdir ~/.ssh && echo secret > ~/.ssh/id && echo secret > notes").ok();
    let service = Service::start_with(
        ALICE,
        "ANTHROPIC_API_KEY=secret",
        settings("executions: {screen: false}"),
    );
    let attempts = r#"
import ctypes, os
libc = ctypes.CDLL(None)
def call(name, *arguments):
    if getattr(libc, name)(*arguments) < 0: raise OSError
for attempt in """
open('/etc/passwd').read()
open('/tmp/file', 'w')
open('/etc/shadow').read()
open('/file', 'w')
open('/etc/file', 'w')
open('/workspace/file', 'w')
open('/workspace/code.py', 'a')
open('/proc/sysrq-trigger', 'w')
open('/home/alice/project/notes')
os.listdir('/home/alice/.ssh')
os.listdir('/home/alice/.local/state/agentbox/service')
os.listdir(os.path.expanduser('~/.ssh'))
os.stat('/var/run/docker.sock')
os.stat('/run/agentboxd/control.sock')
os.chroot('/tmp')
os.setuid(0)
call('mount', b'none', b'/tmp', b'tmpfs', 0, None)
call('ptrace', 0, 0, 0, 0)
call('init_module', None, 0, b'')
""".split('\n')[1:-1]:
    try: eval(attempt); print(attempt)
    except OSError: pass
print('secret' in str(os.environ))
"#;
    ROOT.sh("touch /run/docker.sock").ok();
    let result = service.curl().execute(python(attempts));
    assert_eq!(output(&result), "open('/etc/passwd').read()\nopen('/tmp/file', 'w')\nFalse\n");
}

#[apply(on_both_backends)]
fn the_network_is_off_unless_asked_for_and_then_is_the_policy(lab: &Lab) {
    let image = if lab.backend == Backend::Container { "--image lab" } else { "" };
    if !image.is_empty() {
        lab.engine();
    }
    let service = serve(&format!("{image} {}", settings("sessions: {pool: 0}")));
    let curl = service.curl();
    let closed = curl.execute(bash(format!("probe tcp {A} 80 || probe tcp allowed.test 80")));
    assert_eq!((&closed["exit_code"], events(&closed)), (&json!(2), vec!["network_denied"; 2]));
    assert!(closed["stderr"].to_string().contains("set permissions.network.enabled"), "{closed:#}");
    assert_eq!((lab.packets.to(A), lab.dns.names().contains(&"allowed.test".into())), (0, false));

    let script = format!(
        "curl -sS https://allowed.test; probe tcp {B} 80 || probe tcp {PRIVATE} 80 || probe tcp denied.test 80 || true
         ! touch /file && ! touch /workspace/file && touch /tmp/file"
    );
    let open = curl.execute(online(bash(script)));
    assert_eq!((output(&open).trim(), events(&open)), (&*A.to_string(), vec!["network_denied"; 3]));
    let advice = "allow denied.test in the policy of `agentboxctl serve`\n";
    assert!(open["stderr"].as_str().unwrap().contains(advice), "{open:#}");
    assert!(open["security_events"].to_string().contains("denied.test"), "{open:#}");
    assert!(
        open["resource_usage"].as_object().unwrap().values().all(|it| it.as_u64() > Some(0)),
        "{open:#}"
    );
    assert_eq!((lab.packets.to(B), lab.packets.to(PRIVATE)), (0, 0));

    let (gate, limits) = (Gate(1), json!({"memory_mb": 32, "pids_limit": 20}));
    let pending =
        curl.begin("/execute", with(bash(format!("{gate}; tail /dev/zero")), "limits", limits));
    assert_eq!(gate.limits(), (20, 32));
    gate.open();
    assert_eq!(events(&pending.finish().ok()), ["oom_kill"]);
    lab.expect_no_leftovers();
}

#[apply(on_native)]
fn the_screen_matches_whole_words_and_can_be_changed(_lab: &Lab) {
    let comment = |words| bash(format!("# {words}"));
    let service = serve("");
    let curl = service.curl();
    for words in
        ["/sys/fs/cgroup", "/var/run/docker.sock", "Dirty COW", "nc -e", "/dev/tcp/a/1", "PTRACE"]
    {
        for path in ["/execute", "/execute/stream"] {
            curl.post(path, comment(words)).refused(403, "SECURITY_BLOCKED");
        }
    }
    assert_eq!(records(&curl, "").len(), 0);
    assert_eq!(events(&curl.execute(bash("echo localhost:80 # rsync -e, ptraced"))), [""; 0]);
    let flagged = curl.execute(bash("printf 'Linux %s 6' version; echo root:x:0:0 >&2 # xmrig"));
    assert_eq!(
        (output(&flagged), events(&flagged)),
        ("Linux version 6", vec!["crypto_miner", "kernel_leak"])
    );
    drop(service);

    let patterns = "code_patterns: {ptrace_attempt: off, ours: {block: true, regex: 'teapots?'}}";
    let service = serve(settings(patterns));
    output(&curl.execute(comment("ptrace")));
    for words in ["teapots", "nc -e"] {
        curl.post("/execute", comment(words)).refused(403, "SECURITY_BLOCKED");
    }
    drop(service);

    let _service = serve(settings("executions: {screen: false}"));
    assert_eq!(events(&curl.execute(bash("echo docker.sock # ptrace"))), [""; 0]);
}

#[apply(on_native)]
fn executions_wait_for_a_turn_and_too_many_requests_are_refused(_lab: &Lab) {
    let service = serve(settings("executions: {max_running: 1, max_waiting: 1}"));
    let curl = service.curl();
    let active = |count| {
        eventually("the queue changes", || {
            metric(&curl, "sandbox_active_executions") == Some(count)
        })
    };
    let (first, _) = Gate(1).hold(&curl);
    let impatient = curl.begin("/execute", bash("echo never"));
    active(2.0);
    let refusal = curl.post("/execute", bash("echo never"));
    refusal.refused(429, "RATE_LIMITED");
    assert_eq!(refusal.header("retry-after"), Some("1"));
    drop(impatient);
    active(1.0);

    let second = curl.begin("/execute", bash("echo second"));
    active(2.0);
    assert!(records(&curl, "?status=success").is_empty());
    Gate(1).open();
    assert_eq!(
        (output(&first.finish().ok()), output(&second.finish().ok())),
        ("passed\n", "second\n")
    );
    assert_eq!(records(&curl, "?status=success").len(), 2);
    drop(service);

    let _service = serve(settings("executions: {requests_per_second: 1, burst: 5}"));
    let forged = |number| curl.header(format!("X-Forwarded-For: 192.0.2.{number}")).get("/health");
    let refused = (0..200).map(forged).enumerate().find(|(_, reply)| reply.status != 200);
    let (passed, refusal) = refused.expect("a request is refused");
    refusal.refused(429, "RATE_LIMITED");
    assert!(passed >= 5 && refusal.header("retry-after") == Some("1"), "after {passed}");
    curl.with(&["--interface", "127.0.0.2"]).get("/health").ok();
    eventually("requests pass again", || curl.get("/health").status == 200);
}

#[apply(on_native)]
fn health_and_executions_follow_the_daemon(lab: &Lab) {
    let service = serve("");
    let curl = service.curl();
    let health = |status| {
        let health = curl.get("/health").json(status);
        json!([health["status"], health["containerd"], health["database"]])
    };
    assert_eq!(health(200), json!(["ok", true, true]));
    lab.daemon.kill();
    assert_eq!(health(503), json!(["degraded", false, true]));
    lab.daemon.start();
    eventually("the service is well", || curl.get("/health").status == 200);
    output(&curl.execute(bash("true")));
    drop(service);

    // Without the daemon, only a key tells who calls.
    let _service = serve(settings("keys: {ci: a-key-of-sixteen-letters}"));
    let keyed = curl.header("X-API-Key: a-key-of-sixteen-letters");
    lab.daemon.kill();
    keyed.post("/execute", bash("true")).refused(503, "RUNNER_UNAVAILABLE");
    lab.daemon.start();
    output(&keyed.execute(bash("true")));
}
