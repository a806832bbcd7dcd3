//! Who may call the service, and what each caller sees.

use std::fs;
use std::net::TcpStream;

use agentbox_lab::paths::LAB_FILES;
use agentbox_lab::prelude::*;
use agentbox_lab::service::grpc::{Grpc, NOT_FOUND, PERMISSION_DENIED, Status, UNAUTHENTICATED};
use agentbox_lab::service::rest::Curl;
use agentbox_lab::service::{Service, settings};

use super::requests::*;

const KEY: &str = "a-key-of-sixteen-letters";
/// The key `test` is `hashed`.
const KEYS: &str = "keys: {plain: a-key-of-sixteen-letters, \
    hashed: 'sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08'}";

/// A script that creates a session by gRPC-Web, and prints the call's status.
fn create_session(base: &str, flags: &str) -> String {
    format!(
        "printf '\\0\\0\\0\\0\\0' | curl -sSi --data-binary @- -H 'Content-Type: application/grpc-web' {flags} \
         {base}/sandbox.v1.SandboxService/CreateSession | tr -cd 'a-z0-9:\\n-' | grep -o 'grpc-status:[0-9]*'"
    )
}

#[apply(on_native)]
fn other_users_and_web_pages_are_refused(_lab: &Lab) {
    let service = serve(settings("origins: ['http://localhost:3000']"));
    let (curl, own) = (service.curl(), service.connect());
    for user in [BOB, CAROL, ROOT] {
        let (curl, grpc) = (curl.by(user), Grpc::connect(user, service.grpc));
        curl.post("/execute", bash("true")).refused(401, "AUTH_REQUIRED");
        curl.get("/executions").refused(401, "AUTH_REQUIRED");
        assert_eq!(Status::of(grpc.create("theirs", "")), UNAUTHENTICATED);
        assert_eq!(Status::of(grpc.download("theirs", "file")), UNAUTHENTICATED);
        grpc.check_health().unwrap();
        for path in ["/health", "/metrics", "/openapi.json"] {
            assert_eq!(curl.get(path).status, 200);
        }
    }
    curl.header(format!("X-API-Key: {KEY}"))
        .post("/execute", bash("true"))
        .refused(401, "AUTH_REQUIRED");
    for header in [
        "Origin: https://denied.test",
        "Origin: null",
        "Origin: http://localhost:3001",
        "Host: denied.test:8080",
        "Host: localhost.denied.test",
        "Host: 127.0.0.1.denied.test",
    ] {
        let reply = curl.header(header).post("/execute", bash("true"));
        reply.refused(403, "FORBIDDEN");
        assert_eq!(reply.header("access-control-allow-origin"), None);
        ALICE
            .sh(create_session("localhost:50051", &format!("-H '{header}'")))
            .prints("grpc-status:7");
    }
    let page = service.connect().header("origin", "https://denied.test");
    assert_eq!(Status::of(page.create("theirs", "")), PERMISSION_DENIED);
    assert_eq!((records(&curl, "").len(), own.list().unwrap().len()), (0, 0));
    assert!(
        TcpStream::connect((HOST, 8080)).is_err() && TcpStream::connect((HOST, 50051)).is_err()
    );

    let page = curl.header("Origin: http://localhost:3000");
    let preflight = page.header("Access-Control-Request-Method: POST").call("OPTIONS", "/execute");
    for reply in [preflight, page.post("/execute", bash("true"))] {
        assert_eq!(
            (reply.status, reply.header("access-control-allow-origin")),
            (200, Some("http://localhost:3000"))
        );
    }
    for host in ["localhost", "localhost:8080", "[::1]:8080"] {
        assert_eq!(records(&curl.header(format!("Host: {host}")), "").len(), 1);
    }
    ALICE
        .sh(create_session("localhost:50051", "-H 'Origin: http://localhost:3000'"))
        .prints("grpc-status:0");
    assert_eq!(own.list().unwrap().len(), 1);
}

#[apply(on_both_backends)]
fn a_sandbox_that_reaches_the_port_still_needs_a_key(lab: &Lab) {
    let ports = "--allow host:8080 --allow host:50051";
    let service = serve(&format!("{ports} {}", settings(KEYS)));
    let (curl, key) = (service.curl(), format!("-H 'X-API-Key: {KEY}'"));
    let execute = |flags| {
        format!(
            "curl -sS -o /dev/null -w '%{{http_code}}' {flags} -d '{}' localhost:8080/execute",
            bash("true")
        )
    };
    let mut sandbox = lab.sandbox(ports);
    sandbox.sh(execute("")).prints(401);
    sandbox.sh(create_session("localhost:50051", "")).prints("grpc-status:16");
    // Nor do the service's own sandboxes count as its user.
    assert_eq!(output(&curl.execute(online(bash(execute(""))))), "401");
    let (keyed, sessions) =
        (curl.header(format!("X-API-Key: {KEY}")), service.connect().header("x-api-key", KEY));
    assert_eq!((records(&curl, "").len(), service.connect().list().unwrap().len()), (1, 0));

    sandbox.sh(execute(&key)).prints(200);
    sandbox.sh(create_session("localhost:50051", &key)).prints("grpc-status:0");
    assert_eq!((records(&keyed, "").len(), sessions.list().unwrap().len()), (1, 1));
}

#[apply(on_native)]
fn a_key_sees_only_its_own_sessions_tenants_and_history(_lab: &Lab) {
    let service = serve(settings(KEYS));
    let stranger = service.curl().by(CAROL);
    let connect = |name, value| Grpc::connect(CAROL, service.grpc).header(name, value);
    let callers = [
        ("user", service.curl(), service.connect()),
        ("plain", stranger.header(format!("X-API-Key: {KEY}")), connect("x-api-key", KEY)),
        (
            "hashed",
            stranger.header("Authorization: Bearer test"),
            connect("authorization", "Bearer test"),
        ),
    ];
    for wrong in ["tes", "plain", KEYS.split('\'').nth(1).unwrap()] {
        stranger
            .header(format!("X-API-Key: {wrong}"))
            .get("/executions")
            .refused(401, "AUTH_REQUIRED");
        assert_eq!(Status::of(connect("x-api-key", wrong).list()), UNAUTHENTICATED);
    }
    stranger.header("Authorization: test").header("Host: allowed.test").get("/executions").ok();
    callers[1].1.header("Origin: https://denied.test").get("/executions").refused(403, "FORBIDDEN");

    let mut held = Vec::new();
    for (number, (name, curl, grpc)) in (0..).zip(&callers) {
        for session in [name, "shared"] {
            grpc.create(session, "tenant").unwrap();
        }
        assert_eq!(grpc.sh("shared", &format!("ls; echo {name} > owner")).unwrap(), "");
        held.push(Gate(number).hold(curl));
    }
    for (name, curl, grpc) in &callers {
        assert_eq!(records(curl, "").len(), 1);
        assert!(grpc.list().unwrap().len() == 2 && grpc.get(name).is_ok());
        for ((other, ..), (_, id)) in
            callers.iter().zip(&held).filter(|((other, ..), _)| other != name)
        {
            assert_eq!(Status::of(grpc.get(other)), NOT_FOUND);
            assert_eq!(Status::of(grpc.download(other, "owner")), NOT_FOUND);
            assert_eq!(grpc.exec(other, "rm owner").unwrap().code, -1);
            assert!(grpc.write(other, "owner", name).is_err() && !grpc.destroy(other).unwrap());
            curl.get(&format!("/executions/{id}")).refused(404, "NOT_FOUND");
            curl.call("DELETE", &format!("/executions/{id}")).json(202);
        }
        for tenant in [".keys", "../plain/tenant", ".keys/plain/tenant"] {
            assert!(grpc.create("climber", tenant).is_err(), "{tenant}");
        }
    }
    for (number, ((name, _, grpc), (pending, _))) in (0..).zip(callers.iter().zip(held)) {
        assert_eq!(grpc.sh(name, "cat owner").unwrap(), *name);
        Gate(number).open();
        assert_eq!(output(&pending.finish().ok()), "passed\n");
    }
    let stored = "cd ~/.local/state/agentbox/service/tenants && cat tenant/workspace/owner .keys/*/tenant/workspace/owner";
    ALICE.sh(stored).prints("user\nhashed\nplain");
    assert!(!service.log().contains(KEY));
}

#[apply(on_native)]
fn another_address_takes_keys_and_tls_or_a_proxy(_lab: &Lab) {
    // Native sandboxes see what anyone may read in /etc.
    ROOT.sh(format!("mkdir /etc/serve && install -m 644 {LAB_FILES}/assets/server.* /etc/serve"))
        .ok();
    let tls = "tls: {certificate: server.pem, key: server.key}";
    let configure = |yaml: String| {
        fs::write("/etc/serve/serve.yaml", yaml).unwrap();
        format!("--settings /etc/serve/serve.yaml --grpc {HOST}:50051 --rest 0.0.0.0:8080")
    };
    for (yaml, missing) in
        [("{}", "keys"), (tls, "keys"), ("behind_proxy: true", "keys"), (KEYS, "tls")]
    {
        ALICE
            .sh(format!("agentboxctl serve {POLICY} {}", configure(yaml.into())))
            .fails()
            .complains(missing);
    }
    for flag in ["--grpc 0.0.0.0:0", "--rest [::]:0"] {
        ALICE.sh(format!("agentboxctl serve {POLICY} {flag}")).fails().complains("keys");
    }

    let service = serve(&configure(format!("{KEYS}\n{tls}")));
    let (key, route) = (format!("X-API-Key: {KEY}"), format!("::{HOST}:"));
    let curl = Curl::new(ALICE, "https://allowed.test:8080").with(&["--connect-to", &route]);
    curl.header("Host: localhost").post("/execute", bash("true")).refused(401, "AUTH_REQUIRED");
    ALICE.sh(format!("curl -fsS -H '{key}' -d '{}' {HOST}:8080/execute", bash("true"))).fails();
    for protocol in ["--http1.1", "--http2"] {
        let flags = format!("{protocol} --connect-to {route} -H '{key}'");
        ALICE.sh(create_session("https://allowed.test:50051", &flags)).prints("grpc-status:0");
    }
    let result = curl.header(&key).execute(bash("cat /etc/serve/* || true"));
    let seen = output(&result);
    assert!(
        seen.contains("CERTIFICATE") && !seen.contains("PRIVATE") && !seen.contains(KEY),
        "{seen}"
    );
    assert_eq!(records(&curl.header(&key), "").len(), 1);
    drop(service);

    // A proxy on loopback may run as the service's own user.
    let service = serve(&format!("{} --behind-proxy", configure(KEYS.into())));
    let curl = Curl::new(ALICE, "http://127.0.0.1:8080");
    curl.post("/execute", bash("true")).refused(401, "AUTH_REQUIRED");
    assert!(service.connect().create("own", "").is_err());
    assert_eq!(records(&curl.header(&key), "").len(), 1);
    service.connect().header("x-api-key", KEY).create("own", "").unwrap();
}

#[apply(on_native)]
fn bad_settings_stop_the_start_and_are_named(_lab: &Lab) {
    let start = |flags: &str| ALICE.sh(format!("agentboxctl serve {POLICY} {flags}"));
    for (yaml, named) in [
        ("rest: [", "serve.yaml"),
        ("rest: everywhere", "an address and a port"),
        ("sesions: {max: 1}", "sesions"),
        ("sessions: {idle_timeout: soon}", "a duration"),
        ("sessions: {limits: {memory_mb: 1}}", "from 16"),
        ("executions: {max_running: 0}", "from 1"),
        ("executions: {requests_per_second: 0}", "from 1"),
        ("keys: {ci: short}", "16 characters"),
        ("keys: {ci: 'sha256:0123456789abcdef'}", "64 hexadecimal"),
        ("keys: {../ci: a-key-of-sixteen-letters}", "letters"),
        ("languages: {ruby: {file: code.rb}}", "command"),
        ("languages: {ruby: {file: ../code.rb, command: [ruby]}}", "letters"),
        ("code_patterns: {ours: {regex: '('}}", "regex"),
        ("history: {url: 'mysql://localhost'}", "postgres://"),
        ("tls: {certificate: absent.pem, key: absent.key}", "absent"),
    ] {
        start(settings(yaml)).fails().complains(named);
    }
    start("--settings /tmp/absent.yaml").fails().complains("absent.yaml");
    ALICE.sh("SANDBOX_RUNTIME=kata agentboxctl serve").fails().complains("kata");

    agentbox_lab::files::write(
        "~/.config/agentbox/serve.yaml",
        "{grpc: '127.0.0.1:1111', rest: '[::1]:2222'}",
    );
    let service = Service::start_with(ALICE, "GRPC_PORT=3333", POLICY);
    assert_eq!((service.grpc.port(), service.rest.port()), (3333, 2222));
    start("--grpc 127.0.0.1:0 --rest 127.0.0.1:0").fails().complains("agentbox/service");
    BOB.sh(format!("agentboxctl serve {POLICY} --grpc 127.0.0.1:3333"))
        .fails()
        .complains("127.0.0.1:3333");
    output(&service.curl().execute(bash("true")));
}
