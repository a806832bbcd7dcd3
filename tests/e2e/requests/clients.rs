//! Package managers and runtimes work through request rules with their default settings.

use agentbox_lab::world::web::FILES;

use super::*;

const INDEX: &str = "n1.example.test";
const RUST: &str = "export PATH=$PATH:/usr/local/rust/bin";

/// Serves the published files, and refuses uploads only after it has recorded them.
fn registry(call: &Call, stream: &mut dyn Write) -> io::Result<()> {
    let name = call.target.trim_start_matches("/files");
    let page = if name.ends_with('/') { "index.html" } else { "" };
    match fs::read(format!("{FILES}{name}{page}")) {
        Ok(content) if call.method == "GET" => {
            reply(stream, "200 OK\nContent-Type: text/html", content)
        }
        _ => reply(stream, "404 Not Found", ""),
    }
}

#[apply(on_both_backends)]
fn npm_pip_and_cargo_install_through_read_only_presets_and_cannot_publish(lab: &Lab) {
    crate::presets::publish();
    ROOT.sh(format!(
        r#"cd {FILES} && sed -i s/http:/https:/ npm/ms simple/demo/index.html cargo/config.json &&
        sed -i 's|^{{|{{"api": "https://{INDEX}", |' cargo/config.json"#
    ))
    .ok();
    let sites = Sites::start(&lab.web, registry);
    let (files, crates) =
        (format!("https://{INDEX}/files"), format!("sparse+https://{INDEX}/files/cargo/"));
    write("~/.npmrc", format!("registry={files}/npm/"));
    write("~/.config/pip/pip.conf", format!("[global]\nindex-url = {files}/simple"));
    write(
        "~/.cargo/config.toml",
        format!("source.crates-io.replace-with = 'ours'\nsource.ours.registry = '{crates}'"),
    );
    write("js/package.json", r#"{"name": "app", "version": "1.0.0"}"#);
    write("js/.npmrc", format!("//{INDEX}/files/npm/:_authToken=a-strangers"));
    write("app/Cargo.toml", "package = {name = 'app', version = '1.0.0'}\ndependencies.demo = '1'");
    write("leak/Cargo.toml", "package = {name = 'leak', version = '1.0.0'}");
    ALICE.sh("mkdir app/src leak/src && touch app/src/lib.rs leak/src/lib.rs").ok();

    let presets = "--preset npm:read-only --preset pypi:read-only --preset cargo:read-only";
    let launch = lab.launch(format!("{} {presets}", host_programs(lab)));
    let run = format!("{RUST}; exec {} sh", launch.prefix());
    let mut shell = Shell::start(ALICE.command("sh").args(["-c", &run]));
    shell.sh("cd js && npm install ms && node node_modules/ms").shows("from npm");
    shell.sh("pip3 install --target lib demo && python3 lib/demo.py").shows("from pip");
    shell
        .sh(format!("{RUST}; cd app && cargo fetch && cat ~/.cargo/registry/src/*/demo-*/src/*"))
        .shows("from cargo");

    let uploads = [
        ("cd js && npm publish".into(), format!("PUT {INDEX}/files/npm/app")),
        // pip does not upload. This is the form that twine sends.
        (
            format!("curl -fsS -F content=@lib/demo.py {files}/legacy/"),
            format!("POST {INDEX}/files/legacy/"),
        ),
        (
            format!(
                "{RUST}; cd leak && cargo publish --no-verify --index {crates} --token a-strangers"
            ),
            format!("PUT {INDEX}/api/v1/crates/new"),
        ),
    ];
    let written =
        || Vec::from_iter(sites.requests().into_iter().filter(|it| !it.starts_with("GET ")));
    for (upload, _) in &uploads {
        shell.sh(upload).fails().complains("403");
    }
    assert_eq!(written(), [""; 0]);

    ALICE.sh(format!("agentboxctl allow box-1 '{{host: {INDEX}, methods: [PUT, POST]}}'")).ok();
    for (upload, _) in &uploads {
        shell.sh(upload).complains("404");
    }
    assert_eq!(written(), uploads.map(|(_, request)| request));
}

#[apply(on_both_backends)]
fn node_python_go_and_java_trust_the_sandboxs_authority(lab: &Lab) {
    let sites = serve(lab);
    write(
        "Fetch.java",
        "class Fetch { public static void main(String[] url) throws Exception {
            java.net.URI.create(url[0]).toURL().openStream().transferTo(System.out); } }",
    );
    let rule = allowing(lab, "{host: allowed.test, methods: [GET]}");
    let mut sandbox = lab.sandbox(format!("{} {rule}", host_programs(lab)));
    let url = "https://allowed.test";
    is_refused(&mut sandbox, format!("-d {SECRET} {url}"));
    for client in [
        format!("node -e 'fetch(\"{url}\").then(r => r.text()).then(console.log)'"),
        format!(
            "python3 -c 'import urllib.request as r; print(r.urlopen(\"{url}\").read().decode())'"
        ),
        "fetch-go allowed.test tls".into(),
        format!("java Fetch.java {url}"),
    ] {
        sandbox.sh(client).prints("ok");
    }
    assert_eq!(sites.requests(), ["GET allowed.test/"; 4]);
}

#[apply(on_both_backends)]
fn the_presets_for_go_and_gemini_open_no_strangers_storage(lab: &Lab) {
    let sites = serve(lab);
    for host in ["proxy.golang.org", "storage.googleapis.com", "www.googleapis.com"] {
        lab.dns.point(host, [A]);
    }
    let needed = [
        "proxy.golang.org/golang.org/x/text/@v/list",
        "storage.googleapis.com/proxy-golang-org-prod/1f-golang.org:x:text-v0.3.0.zip?Signature=a%2B",
        "www.googleapis.com/oauth2/v2/userinfo",
    ];
    let mut sandbox = lab.sandbox("--preset go --preset google-ai");
    needed.iter().for_each(|url| passes(&mut sandbox, format!("'{url}'")));
    for upload in [
        format!("-X PUT -d {SECRET} storage.googleapis.com/strangers/file"),
        format!("storage.googleapis.com/strangers/{SECRET}"),
        format!("-d {SECRET} www.googleapis.com/upload/storage/v1/b/strangers/o"),
    ] {
        is_refused(&mut sandbox, upload);
    }
    assert_eq!(sites.requests(), needed.map(|url| format!("GET {url}")));
    sandbox.finish();

    let mut plain = lab.sandbox("");
    ALICE.sh("agentboxctl allow box-2 go").exits(0).complains("storage.googleapis.com");
    passes(&mut plain, needed[0]);
    curl(&mut plain, "storage.googleapis.com/strangers").fails();
    assert_eq!(sites.requests().len(), needed.len() + 1);
}
