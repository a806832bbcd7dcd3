//! Runs the commands of a page of the manual, and compares their output with what the page shows.
//!
//! In a `console` block, a line that starts with `$ ` is a command, which a `\` or a here-document
//! continues. The lines up to the next command are its stdout and stderr together, where `…` stands
//! for any text. A command must succeed, unless it is a call of curl whose error is shown.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use crate::process::Process;
use crate::users::User;

/// Enough for a command that waits for a cluster.
const LIMIT: Duration = Duration::from_secs(240);
/// How the pages start a here-document.
const DOCUMENT: &str = "<<'END'";

/// A reader who follows a page. Dropping it before the page's end fails the test.
pub struct Guide {
    user: User,
    steps: VecDeque<Step>,
    replacements: Vec<(String, String)>,
    /// The commands that ended in `&`.
    background: Vec<Process>,
}

struct Step {
    command: String,
    shown: String,
}

impl Guide {
    /// Reads the commands of `page`, which `user` will run.
    pub fn new(user: User, page: &str) -> Self {
        let steps = VecDeque::from_iter(blocks(page, "console").flat_map(steps));
        assert!(!steps.is_empty(), "the page has no commands");
        Self { user, steps, replacements: Vec::new(), background: Vec::new() }
    }

    /// Replaces text in the commands, for what a lab has in another place.
    #[track_caller]
    pub fn replacing(mut self, text: &str, by: impl Into<String>) -> Self {
        assert!(self.steps.iter().any(|it| it.command.contains(text)), "no command has `{text}`");
        self.replacements.push((text.into(), by.into()));
        self
    }

    /// Runs the commands up to and including the next one that contains `text`.
    #[track_caller]
    pub fn follow_through(&mut self, text: &str) {
        let last = self.steps.iter().position(|step| step.command.contains(text));
        self.run(last.unwrap_or_else(|| panic!("no further command has `{text}`")) + 1);
    }

    /// Runs the remaining commands.
    #[track_caller]
    pub fn finish(mut self) {
        self.run(self.steps.len());
    }

    #[track_caller]
    fn run(&mut self, count: usize) {
        for Step { mut command, shown } in self.steps.drain(..count) {
            for (text, by) in &self.replacements {
                command = command.replace(text, by);
            }
            let start = |script: &str| {
                let script = format!("exec 2>&1\n{script}");
                Process::spawn(self.user.command("bash").args(["-o", "pipefail", "-c", &script]))
            };
            if let Some(command) = command.strip_suffix(" &") {
                let mut process = start(&format!("exec {command}"));
                process.wait_for(&shown, LIMIT, |it| fits(&shown, &it.stdout.text()).then_some(()));
                self.background.push(process);
                continue;
            }
            let outcome = start(&command).finish_within(LIMIT);
            assert!(fits(&shown, &outcome.text()), "the page shows\n{shown}\nfor {outcome}");
            if shown.contains("curl: (") && !command.contains(DOCUMENT) {
                outcome.fails();
            } else {
                outcome.ok();
            }
        }
    }
}

impl Drop for Guide {
    fn drop(&mut self) {
        assert!(self.steps.is_empty() || thread::panicking(), "the page has more commands");
    }
}

/// The text of each fenced block in this language.
pub fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn steps(block: &str) -> Vec<Step> {
    let (mut steps, mut lines) = (Vec::new(), block.lines().peekable());
    while let Some(first) = lines.next() {
        let mut command =
            first.strip_prefix("$ ").expect("a block starts with a command").to_owned();
        let has_document = command.contains(DOCUMENT);
        while command.ends_with('\\') || (has_document && !command.ends_with("\nEND")) {
            command = format!("{command}\n{}", lines.next().expect("the command ends"));
        }
        let shown = std::iter::from_fn(|| lines.next_if(|line| !line.starts_with("$ ")));
        steps.push(Step { command, shown: Vec::from_iter(shown).join("\n") });
    }
    steps
}

/// Whether `output` is what is `shown`.
fn fits(shown: &str, output: &str) -> bool {
    let (shown, output) = (normalise(shown), normalise(output));
    let Some((first, rest)) = shown.split_once('…') else { return shown == output };
    let (middle, last) = rest.rsplit_once('…').unwrap_or(("", rest));
    let after = |text, part: &str| Some(str::split_once(text, part)?.1);
    let rest = output.strip_prefix(first).and_then(|it| middle.split('…').try_fold(it, after));
    rest.is_some_and(|it| it.ends_with(last))
}

/// Drops the width of columns, and puts explanations of denials first, since on a busy machine one
/// may follow the client's own error.
fn normalise(text: &str) -> String {
    let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let mut lines = Vec::from_iter(text.trim().lines().map(squeeze));
    lines.sort_by_key(|line| !(line.starts_with("agentbox: ") && line.contains(" is blocked ")));
    lines.join("\n")
}
