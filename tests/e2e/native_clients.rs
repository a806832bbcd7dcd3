//! Programs that ignore proxy variables work as they are, and a closed port names its rule.

use agentbox_lab::prelude::*;
use agentbox_lab::world;

/// The lab's web server has the usual ports, so the real servers take others.
const SSH_PORT: u16 = 2222;
const DATABASE_PORT: u16 = 5433;

fn serve(script: &str, port: u16) -> Process {
    let server = world::enter(|| Process::spawn(BOB.command("sh").args(["-ec", script])));
    let listening = format!("ss -N {} -Hltn sport = {port}", world::NAMESPACE);
    eventually("the server listens", || !ROOT.sh(&listening).ok().is_empty());
    server
}

/// Runs `client` with HTTPS alone allowed, then follows the advice that it gets.
fn works_once_the_port_is_allowed(lab: &Lab, client: &str, port: u16, expected: &str) {
    let mut sandbox = lab.sandbox("--allow allowed.test:443");
    sandbox.sh("env | grep -i proxy").fails();
    let before = lab.packets.to_port(A, port);
    let refused = sandbox.sh(client);
    assert_ne!(refused.status, 0, "{refused}");
    assert_eq!(lab.packets.to_port(A, port), before);

    let advice = refused.stderr.lines().find_map(|line| line.split_once("run: "));
    let advice = advice.unwrap_or_else(|| panic!("no advice from {refused}")).1;
    assert!(advice.ends_with(&format!(" allowed.test:{port}")), "{advice}");
    ALICE.sh(advice).ok();
    sandbox.sh(client).prints(expected);
}

#[apply(on_native)]
fn git_clones_over_ssh(lab: &Lab) {
    ALICE.sh("ssh-keygen -q -t ed25519 -N '' -f key").ok();
    let server = format!(
        "git init -q; echo cloned > file; git add file
         git -c user.name=lab -c user.email=lab@example.test commit -qm first
         mkdir -m 700 ~/.ssh; cp /home/alice/project/key.pub ~/.ssh/authorized_keys
         dropbearkey -t ed25519 -f ~/host-key
         exec dropbear -F -E -s -r ~/host-key -p {A}:{SSH_PORT}"
    );
    let _server = serve(&server, SSH_PORT);
    let client = format!(
        "GIT_SSH_COMMAND='ssh -i key -o StrictHostKeyChecking=accept-new' \
         git clone -q ssh://bob@allowed.test:{SSH_PORT}/home/bob/project /tmp/a && cat /tmp/a/file"
    );
    works_once_the_port_is_allowed(lab, &client, SSH_PORT, "cloned");
}

#[apply(on_native)]
fn psql_queries_a_database(lab: &Lab) {
    let server = format!(
        "PATH=$PATH:$(ls -d /usr/lib/postgresql/*/bin | tail -1)
         initdb --no-sync -A trust data; echo 'host all all all trust' >> data/pg_hba.conf
         exec postgres -D data -k '' -h {A} -p {DATABASE_PORT}"
    );
    let _server = serve(&server, DATABASE_PORT);
    let client =
        format!("psql -h allowed.test -p {DATABASE_PORT} -U bob postgres -Atc 'select 6 * 7'");
    eventually("the database takes queries", || ALICE.sh(&client).status == 0);
    works_once_the_port_is_allowed(lab, &client, DATABASE_PORT, "42");
}

#[apply(on_native)]
fn node_fetches(lab: &Lab) {
    let fetch = |url| {
        format!(
            "NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt \
             node -e 'fetch(\"{url}\").then(reply => reply.text()).then(console.log)'"
        )
    };
    lab.sandbox("--allow allowed.test:443").sh(fetch("https://allowed.test")).prints(A);
    works_once_the_port_is_allowed(lab, &fetch("http://allowed.test:8080"), 8080, &A.to_string());
}

#[apply(on_native)]
fn java_fetches(lab: &Lab) {
    let source = "class Fetch { public static void main(String[] url) throws Exception {
        java.net.URI.create(url[0]).toURL().openStream().transferTo(System.out); } }";
    std::fs::write(ALICE.workspace().join("Fetch.java"), source).unwrap();
    lab.sandbox("").sh("javac Fetch.java").ok();
    works_once_the_port_is_allowed(
        lab,
        "java Fetch http://allowed.test:8080",
        8080,
        &A.to_string(),
    );
}
