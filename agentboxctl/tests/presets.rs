//! Preset files, completions and man pages. No package manager is on the path.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

fn home(presets: &[(&str, &str)]) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join(".config/agentbox/presets");
    fs::create_dir_all(&folder).unwrap();
    fs::create_dir(home.path().join("project")).unwrap();
    presets.iter().for_each(|(file, text)| fs::write(folder.join(file), text).unwrap());
    home
}

/// Returns stdout followed by stderr.
#[track_caller]
fn agentboxctl(home: &Path, arguments: &str, status: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_agentboxctl"));
    command.env_clear().env("HOME", home).env("PATH", "/nonexistent");
    let output =
        command.args(arguments.split(' ')).current_dir(home.join("project")).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{arguments}: {text}");
    text
}

#[test]
fn a_users_file_is_listed_shown_checked_and_validated() {
    let files = [("Corp.yml", "# Ours\nnetwork: {allow: '*.corp.test'}"), (".#corp.yaml", "[")];
    let home = home(&files);
    let run = |arguments, status| agentboxctl(home.path(), arguments, status);
    let listed = run("presets", 0);
    assert!(listed.lines().any(|line| line.split_whitespace().eq(["corp", "user", "Ours"])));
    assert!(listed.contains("anthropic (claude)") && listed.contains("pypi"), "{listed}");
    let shown: Value = serde_json::from_str(&run("presets show corp --json", 0)).unwrap();
    assert_eq!(shown["allow"], json!(["*.corp.test"]));

    fs::write(home.path().join("project/shown.yaml"), run("presets show corp", 0)).unwrap();
    run("check --policy shown.yaml a.corp.test", 0);
    run("check --preset corp a.corp.test", 0);
    run("check --preset corp a.test", 1);
    assert!(run("check --preset crop a.test", 2).contains("did you mean \"corp\""));
    for (names, status) in [("corp, npm", 0), ("crop", 1)] {
        let text = format!("agent: {{command: [sh]}}\nnetwork: {{presets: [{names}]}}");
        fs::write(home.path().join("project/Agentfile"), text).unwrap();
        run("validate", status);
    }
}

#[test]
fn a_faulty_or_doubled_file_is_named_and_nothing_stands_in_for_it() {
    for (files, hint) in [
        (&[("github.yaml", "network:\n  alow: []")][..], "github.yaml:2:3"),
        (&[("github.yaml", ""), ("github.yml", "")], "remove one"),
    ] {
        let home = home(files);
        assert!(agentboxctl(home.path(), "check --preset github github.com", 2).contains(hint));
        agentboxctl(home.path(), "check --allow a.test a.test", 0);
    }
}

#[test]
fn a_registry_that_cannot_be_found_can_be_written_by_hand() {
    for name in ["npm", "pypi", "cargo", "apt"] {
        let check = format!("check --preset {name} index.example.com");
        let error = agentboxctl(home(&[]).path(), &check, 2);
        assert!(error.contains("not installed"), "{error}");
        let (_, example) = error.split_once(&format!("presets/{name}.yaml:\n")).unwrap();
        agentboxctl(home(&[(&format!("{name}.yaml"), example)]).path(), &check, 0);
    }
}

#[test]
fn bash_completes_commands_and_flags_but_no_internal_command() {
    let home = home(&[]);
    let script = agentboxctl(home.path(), "completions bash", 0);
    fs::write(home.path().join("script"), script).unwrap();
    let complete = |words: &str| {
        let script = format!(
            ". ./script; COMP_WORDS=(agentboxctl {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _agentboxctl agentboxctl ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let output = Command::new("bash").args(["-c", &script]).current_dir(&home).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!(complete("re"), "revoke reload\n");
    assert_eq!(complete("run --pres"), "--preset\n");
    for shell in ["zsh", "fish"] {
        assert!(agentboxctl(home.path(), &format!("completions {shell}"), 0).contains("deny-log"));
    }
}

#[test]
fn each_command_that_users_see_has_a_man_page() {
    let home = home(&[]);
    agentboxctl(home.path(), "manpages man/man1", 0);
    let page = |name| fs::read_to_string(home.path().join(format!("project/man/man1/{name}.1")));
    assert!(page("agentboxctl").unwrap().contains(r"agentboxctl\-run(1)"));
    assert!(page("agentboxctl-presets-refresh").unwrap().contains(r"\-\-image"));
    assert!(page("agentboxctl-reap").is_err());
}
