//! The README's picture and commands. CI runs those of `make` by itself.

use std::fmt::Write;
use std::{env, fs};

use agentbox_lab::guide::blocks;
use agentbox_lab::prelude::*;

use super::guides::AGENT;

const README: &str = include_str!("../../../README.md");
const PICTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/denial.svg");

const COLUMNS: usize = 92;
const LINE_HEIGHT: usize = 21;

/// The guide's test compares that session with the product's output. After a change to it,
/// `REDRAW=1 cargo test --workspace --test e2e the_picture` writes the picture again.
#[test]
fn the_picture_is_of_the_first_session_in_the_agent_guide() {
    let session = blocks(AGENT, "console").next().expect("the guide has a session");
    assert!(!session.contains('…'), "the picture must show real output alone");
    if env::var_os("REDRAW").is_some() {
        fs::write(PICTURE, draw(session)).unwrap();
    }
    assert_eq!(fs::read_to_string(PICTURE).unwrap(), draw(session));
    assert!(README.contains("](docs/denial.svg)"));
}

/// A terminal with these lines, as SVG.
fn draw(session: &str) -> String {
    let (mut rows, mut y) = (String::new(), 12);
    for line in session.lines() {
        let colour = match line.split(' ').next() {
            Some("$") => "#f0f6fc",
            Some("agentbox:") => "#f2cc60",
            Some("HTTP/1.1") => "#56d364",
            _ => "#9ea7b3",
        };
        if line.starts_with('$') && !rows.is_empty() {
            y += LINE_HEIGHT / 2;
        }
        for row in wrap(line) {
            y += LINE_HEIGHT;
            let row = row.replace('&', "&amp;").replace('<', "&lt;");
            writeln!(rows, r#"<text x="20" y="{y}" fill="{colour}">{row}</text>"#).unwrap();
        }
    }
    let (width, height) = (COLUMNS * 17 / 2 + 40, y + LINE_HEIGHT);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="14">
<rect width="{width}" height="{height}" rx="8" fill="#151b23"/>
{rows}</svg>
"##
    )
}

fn wrap(line: &str) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for word in line.split(' ') {
        match rows.last_mut().filter(|row| row.len() + word.len() < COLUMNS) {
            Some(row) => write!(row, " {word}").unwrap(),
            None => rows.push(word.into()),
        }
    }
    rows
}

/// The profile's image cannot be pulled in a lab, so `echo` stands in for the agent.
#[apply(on_container)]
fn the_commands_for_daily_use_run(lab: &Lab) {
    lab.engine();
    // `diff` needs a repository.
    ALICE.sh("git init -q").ok();
    let lines = blocks(README, "sh").flat_map(str::lines);
    let commands = Vec::from_iter(lines.filter(|line| line.starts_with("agentboxctl ")));
    assert!(commands.iter().any(|it| it.starts_with("agentboxctl run")));
    for command in commands {
        let outcome = ALICE.sh(command);
        if command.starts_with("agentboxctl init") {
            let agentfile = "agent: {image: lab, command: [echo]}\n";
            fs::write(ALICE.workspace().join("Agentfile"), agentfile).unwrap();
        }
        assert_eq!(outcome.ok() == "fix the tests", command.starts_with("agentboxctl run"));
    }
}
