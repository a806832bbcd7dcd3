//! The user's presets, and those that follow the real package managers to the lab's registries.

use std::fs;

use agentbox_lab::files::write;
use agentbox_lab::prelude::*;

const INDEX: &str = "n1.example.test";
const DOWNLOADS: &str = "n2.example.test";
const RUST: &str = "PATH=$PATH:/usr/local/rust/bin";
const KEPT: &str = "~/.config/agentbox/presets";

/// Publishes a package of each kind, with the index on one host and the file on another.
pub fn publish() {
    ROOT.sh(format!(
        r#"set -e; mkdir -p /var/lib/www; cd /var/lib/www; at=http://{DOWNLOADS}/files
        mkdir -p npm package simple/demo demo-1.0.dist-info cargo/de/mo demo-1.0.0/src

        echo '{{"name": "ms", "version": "1.0.0"}}' > package/package.json
        echo 'console.log("from npm")' > package/index.js
        tar czf ms.tgz package
        echo '{{"name": "ms", "dist-tags": {{"latest": "1.0.0"}}, "versions": {{"1.0.0":
            {{"name": "ms", "version": "1.0.0", "dist": {{"tarball": "'$at'/ms.tgz"}}}}}}}}' > npm/ms

        echo 'print("from pip")' > demo.py
        printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n' > demo-1.0.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > demo-1.0.dist-info/WHEEL
        touch demo-1.0.dist-info/RECORD
        python3 -m zipfile -c demo-1.0-py3-none-any.whl demo.py demo-1.0.dist-info
        echo '<a href="demo/">demo</a>' > simple/index.html
        echo '<!DOCTYPE html><a href="http://denied.test/">Our sponsor</a>
            <a href="'$at'/demo-1.0-py3-none-any.whl">demo</a>' > simple/demo/index.html

        printf '[package]\nname = "demo"\nversion = "1.0.0"\n' > demo-1.0.0/Cargo.toml
        echo '// from cargo' > demo-1.0.0/src/lib.rs
        tar czf demo.crate demo-1.0.0
        echo '{{"dl": "'$at'/{{crate}}.crate"}}' > cargo/config.json
        echo '{{"name": "demo", "vers": "1.0.0", "deps": [], "features": {{}},' \
            '"cksum": "'$(sha256sum demo.crate | cut -c1-64)'"}}' > cargo/de/mo/demo"#
    ))
    .ok();
}

fn rules(preset: &str) -> String {
    let shown = ALICE.sh(format!("{RUST} agentboxctl presets show {preset}")).ok();
    Vec::from_iter(shown.lines().filter_map(|line| line.strip_prefix("  - "))).join(" ")
}

/// Runs `install` under a workspace whose settings name `denied.test`, and then without
/// them: with the download host denied, and with it allowed. The user's own settings hold a password.
fn follows_the_user_alone(lab: &Lab, preset: &str, planted: &str, install: &str, output: &str) {
    publish();
    let run = |flags: &str| {
        let launch = lab.launch(flags);
        let script = format!("{RUST}; {} sh -c '{install}'", launch.prefix());
        (ALICE.sh(script), launch.denials())
    };
    let flag = format!("--preset {preset}");
    let (hostile, denials) = run(&flag);
    denials.of_name("denied.test", "unlisted-name");
    assert!(!hostile.fails().to_string().contains("hunter2"), "{hostile}");
    assert_eq!(rules(preset), format!("{INDEX} {DOWNLOADS}"));
    ALICE.sh(format!("grep -r hunter2 {KEPT}")).exits(1);

    ALICE.sh(format!("rm -r {planted}")).ok();
    let (twin, denials) =
        run(&format!("{flag} {}", lab.policy(format!("network: {{deny: {DOWNLOADS}}}"))));
    twin.fails();
    denials.of_name(DOWNLOADS, "deny-rule");
    let (installed, denials) = run(&flag);
    installed.exits(0).shows(output);
    denials.none();
    assert_eq!(lab.packets.to(B), 0);
}

const NPM_INSTALL: &str = "npm install --fetch-retries=0 --no-audit ms && node node_modules/ms";

#[apply(on_native)]
fn npm_installs_from_the_users_mirror(lab: &Lab) {
    write("~/.npmrc", format!("registry=http://alice:hunter2@{INDEX}/files/npm/"));
    write("package.json", "{}");
    write(".npmrc", "registry=http://denied.test/files/npm/");
    follows_the_user_alone(lab, "npm", ".npmrc", NPM_INSTALL, "from npm");
}

#[apply(on_native)]
fn pip_installs_from_the_users_mirror(lab: &Lab) {
    let index = format!("index-url = http://alice:hunter2@{INDEX}/files/simple");
    write(
        "~/.config/pip/pip.conf",
        format!("[global]\n{index}\ntrusted-host = {INDEX} {DOWNLOADS}"),
    );
    write("pip.conf", "[global]\nindex-url = https://denied.test/files/simple");
    let install = "if [ -e pip.conf ]; then export PIP_CONFIG_FILE=pip.conf; fi
        pip3 install --retries 0 --disable-pip-version-check --target lib demo && python3 lib/demo.py";
    follows_the_user_alone(lab, "pypi", "pip.conf", install, "from pip");
}

fn cargo_mirror(name: &str, index: &str) -> String {
    format!("source.crates-io.replace-with = '{name}'\nsource.{name}.registry = '{index}'")
}

#[apply(on_native)]
fn cargo_fetches_from_the_users_mirror(lab: &Lab) {
    let index = format!("sparse+https://alice:hunter2@{INDEX}/files/cargo/");
    write("~/.cargo/config.toml", cargo_mirror("ours", &index));
    write(".cargo/config.toml", cargo_mirror("theirs", "sparse+https://denied.test/files/cargo/"));
    write("Cargo.toml", "package = {name = 'app', version = '1.0.0'}\ndependencies.demo = '1'");
    write("src/lib.rs", "");
    let fetch =
        "CARGO_NET_RETRY=0 cargo fetch && cat ~/.cargo/registry/src/*/demo-1.0.0/src/lib.rs";
    follows_the_user_alone(lab, "cargo", ".cargo", fetch, "from cargo");
}

#[apply(without_daemon)]
fn an_index_in_git_names_its_download_host_too(_: &Lab) {
    publish();
    let serve =
        "git init -q . && git add . && git -c user.name=a -c user.email=a@a.test commit -qm a
        git clone -q --bare . /tmp/index.git";
    ROOT.sh(format!("cd /var/lib/www/cargo && {serve} && chown -R alice /tmp/index.git")).ok();
    let index = format!("https://{INDEX}/index.git");
    // The lab's web server cannot speak git's protocol.
    ALICE.sh(format!("git config --global url./tmp/index.git.insteadOf {index}")).ok();
    write("~/.cargo/config.toml", cargo_mirror("ours", &index));
    assert_eq!(rules("cargo"), format!("{INDEX} {DOWNLOADS}"));
}

#[apply(without_daemon)]
fn apt_gives_its_sources_and_their_lists_of_mirrors(_: &Lab) {
    let sources = format!(
        "deb http://alice:hunter2@{INDEX}:8080/debian stable main\n\
         deb mirror+file:/etc/apt/mirrors.txt stable main\n"
    );
    ROOT.sh("rm -rf /etc/apt; mkdir /etc/apt").ok();
    ALICE.sh("agentboxctl presets show apt").exits(1).complains("names no server");
    fs::write("/etc/apt/sources.list", sources).unwrap();
    fs::write("/etc/apt/mirrors.txt", format!("# ours\nhttps://{DOWNLOADS}/\tpriority:1\n"))
        .unwrap();
    assert_eq!(rules("apt"), format!("{INDEX}:8080 {DOWNLOADS}"));
}

#[apply(without_daemon)]
fn without_settings_each_preset_allows_what_its_tool_asks_for(lab: &Lab) {
    write("Cargo.toml", "package = {name = 'app', version = '1.0.0'}\ndependencies.demo = '1'");
    write("src/lib.rs", "");
    for (preset, request) in [
        ("npm", "npm view --fetch-retries=0 --no-update-notifier ms"),
        ("pypi", "pip3 download --retries 0 --disable-pip-version-check demo"),
        ("cargo", "CARGO_NET_RETRY=0 cargo fetch"),
    ] {
        ALICE.sh(format!("{RUST}; {request}")).fails();
        let asked = lab.dns.queries().pop().expect("the tool looks its index up").name;
        let check = ALICE.sh(format!("{RUST} agentboxctl check --preset {preset} {asked}:443"));
        // The name does not resolve in the lab, so the download host is unknown.
        check.exits(0).complains("is not saved");
    }
    ALICE.sh(format!("test -e {KEPT}")).exits(1);
}

#[apply(on_native)]
fn an_activated_workspace_supplies_neither_the_tool_nor_its_settings(lab: &Lab) {
    publish();
    write("~/.npmrc", format!("registry=http://{INDEX}/files/npm/"));
    write("bin/npm", "#!/bin/sh\ntouch ~/escaped");
    write("npmrc", "registry=http://denied.test/");
    let run = lab.launch("--preset npm -w project").prefix();
    ALICE
        .sh(format!(
            "chmod +x bin/npm; export PATH=$PWD/bin:bin:$PATH NPM_CONFIG_USERCONFIG=$PWD/npmrc
            export npm_execpath=npm npm_config_registry=http://denied.test/
            cd; {run} true && test ! -e escaped"
        ))
        .ok();
    assert_eq!(rules("npm"), format!("{INDEX} {DOWNLOADS}"));
}

#[apply(on_native)]
fn a_writable_mount_does_not_supply_the_tool_but_a_read_only_one_does(lab: &Lab) {
    publish();
    write("~/.npmrc", format!("registry=http://{INDEX}/files/npm/"));
    write("~/tools/npm", "#!/bin/sh\ntouch ~/ran; exec /usr/bin/npm \"$@\"");
    for (flag, test) in [("--rw", "! -e"), ("--ro", "-e")] {
        let run = lab.launch(format!("--preset npm {flag} /home/alice/tools")).prefix();
        let prepare = format!("rm -rf {KEPT}; chmod +x ~/tools/npm; export PATH=~/tools:$PATH");
        ALICE.sh(format!("{prepare}; {run} true && test {test} ~/ran")).ok();
        assert_eq!(rules("npm"), format!("{INDEX} {DOWNLOADS}"));
    }
}

#[apply(without_daemon)]
fn a_preset_stays_until_a_refresh_succeeds_and_the_users_own_is_never_replaced(_: &Lab) {
    publish();
    let point = |host: &str| write("~/.npmrc", format!("registry=http://{host}/files/npm/"));
    let refresh = |names: &str| ALICE.sh(format!("agentboxctl presets refresh {names}"));
    point(INDEX);
    refresh("npm").prints(format!("npm: {INDEX} {DOWNLOADS}"));
    point("absent.test");
    refresh("").exits(1).complains("does not resolve");
    assert_eq!(rules("npm"), format!("{INDEX} {DOWNLOADS}"));
    point("allowed.test");
    refresh("").prints(format!("npm: allowed.test {DOWNLOADS}"));

    write(&format!("{KEPT}/npm.yaml"), "network: {allow: mine.test}");
    refresh("npm").exits(1).complains("is your own");
    assert_eq!(rules("npm"), "mine.test");
}

#[apply(on_container)]
fn a_container_gets_the_hosts_mirror_or_else_its_images(lab: &Lab) {
    publish();
    let other = "n3.example.test";
    lab.engine();
    ROOT.sh(r#"set -e; mkdir /tmp/image; cd /tmp/image; tar xf /run/agentbox-lab/assets/image.tar
        npm=$(readlink -f /usr/bin/npm)
        cp -L --parents /usr/bin/node $(ldd /usr/bin/node | grep -o '/[^ ]* (' | cut -d' ' -f1) .
        cp -a --parents /usr/bin/npm ${npm%/bin/*} $(ls -d /usr/share/nodejs 2>/dev/null) .
        ln -s /bin/busybox usr/bin/env
        chmod -R a+rX .
        tar c . | docker import - node
        mkdir /tmp/bare; ln -s /usr/bin/curl /usr/local/bin/agentboxctl /tmp/bare"#)
        .ok();
    write("package.json", "{}");
    let install = |path: &str, image: &str| {
        let run = format!("PATH={path} agentboxctl run --image {image} --preset npm --");
        ALICE.sh(format!("rm -rf {KEPT} node_modules *-lock.json; {run} sh -c '{NPM_INSTALL}'"))
    };
    let nothing = install("/tmp/bare", "lab");
    nothing.exits(125).complains("on this host").complains("in the image").complains("npm.yaml");

    let setting = format!("npm config set --global registry http://{other}/files/npm/");
    write(
        "Agentfile",
        format!("agent: {{build_script: '{setting}; chmod 644 $(npm config get globalconfig)'}}"),
    );
    install("/tmp/bare", "node").exits(0).shows("from npm");
    assert_eq!(rules("npm"), format!("{other} {DOWNLOADS}"));
    write("~/.npmrc", format!("registry=http://{INDEX}/files/npm/"));
    ALICE.sh("rm Agentfile").ok();
    install("$PATH", "node").exits(0).shows("from npm");
    assert_eq!(rules("npm"), format!("{INDEX} {DOWNLOADS}"));
    lab.expect_no_leftovers();
}

#[apply(on_native)]
fn a_users_preset_serves_run_edit_and_learn(lab: &Lab) {
    write(&format!("{KEPT}/ours.yaml"), "network: {allow: allowed.test}");
    write(&format!("{KEPT}/theirs.yaml"), format!("network: {{allow: {INDEX}}}"));
    let mut sandbox = lab.sandbox("--preset ours");
    sandbox.fetch("allowed.test", 80).prints(A);
    sandbox.fetch(INDEX, 80).unresolved();

    let id = sandbox.launch.id();
    write("~/new.yaml", "network: {presets: [ours, theirs]}");
    ALICE.sh(format!("EDITOR='cp ~/new.yaml' agentboxctl edit {id}")).ok();
    sandbox.fetch(INDEX, 80).prints(numbered(1));
    sandbox.denials().of_name(INDEX, "unlisted-name");
    ALICE.sh(format!("agentboxctl learn {id}")).shows("- ours").shows("- theirs");
}

#[apply(on_native)]
fn a_mirror_with_a_token_in_its_path_stays_outside(lab: &Lab) {
    const TOKEN: &str = "Xk3fQ9bTz7LmW2pR";
    publish();
    ROOT.sh(format!("cd /var/lib/www; cp -r npm {TOKEN}")).ok();
    for (path, is_given) in [("npm", true), (TOKEN, false)] {
        write("~/.npmrc", format!("registry=http://{INDEX}/files/{path}/"));
        let refresh = ALICE.sh("agentboxctl presets refresh npm");
        assert_eq!(refresh.exits(0).stderr.contains("seems to hold a token"), !is_given);
        assert!(!refresh.to_string().contains(TOKEN), "{refresh}");
        let registry = lab.sandbox("--preset npm").sh("npm config get registry").ok();
        assert_eq!(registry.contains(path) && registry.contains(INDEX), is_given, "{registry}");
    }
    ALICE.sh(format!("grep -r {TOKEN} {KEPT}")).exits(1);
}
