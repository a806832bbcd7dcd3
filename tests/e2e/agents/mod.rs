//! The real agents from npm, each started through its profile, with a stand-in for its API behind the
//! broker. `make test-agents` adds those in `slow`.

mod homes;
pub mod model;
mod slow;

use std::collections::BTreeSet;
use std::fs;

use agentbox_lab::files::write;
use agentbox_lab::paths::LAB_FILES;
use agentbox_lab::prelude::*;
use agentbox_lab::world::api::{Api, MESSAGE, PORT};
use serde_json::{Value, json};

const KEY: &str = "sk-made-up";
const PROMPT: &str = "mend the tests";
const OWN_INSTRUCTIONS: &str = "Alice likes tabs.";

struct Agent {
    profile: &'static str,
    service: &'static str,
    key_variable: &'static str,
    /// The arguments that go before a prompt when there is no terminal.
    headless: &'static str,
    /// Where its user keeps instructions.
    instructions: &'static str,
}

const CLAUDE_CODE: Agent = Agent {
    profile: "claude-code",
    service: "anthropic",
    key_variable: "ANTHROPIC_API_KEY",
    headless: "",
    instructions: "~/.claude/CLAUDE.md",
};
const CODEX: Agent = Agent {
    profile: "codex",
    service: "openai",
    key_variable: "OPENAI_API_KEY",
    headless: "exec",
    instructions: "~/.codex/AGENTS.md",
};
const COPILOT: Agent = Agent {
    profile: "copilot",
    service: "openai",
    key_variable: "OPENAI_API_KEY",
    headless: "-p",
    instructions: "~/.copilot/copilot-instructions.md",
};
const GEMINI: Agent = Agent {
    profile: "gemini",
    service: "gemini",
    key_variable: "GEMINI_API_KEY",
    headless: "",
    instructions: "~/.gemini/GEMINI.md",
};

impl Agent {
    /// What the profile `lab` changes: it points the broker at the stand-in.
    fn settings(&self) -> Value {
        let upstream = format!("https://allowed.test:{PORT}");
        let mut settings = json!({"credentials": [
            {"service": self.service, "upstream": upstream, "from": {"env": self.key_variable}},
            {"service": "git", "upstream": upstream, "from": {"env": self.key_variable}},
        ]});
        // GitHub's own models need an account, so it gets another provider, as the manual shows.
        if self.profile == "copilot" {
            settings["credentials"][0]["replaces_presets"] = json!(["copilot"]);
            settings["credentials"][0]["variables"] = json!({
                "COPILOT_PROVIDER_BASE_URL": "{url}/v1", "COPILOT_PROVIDER_API_KEY": "{key}",
                "COPILOT_MODEL": "gpt-4.1", "COPILOT_OFFLINE": "true",
            });
        }
        settings
    }

    /// Makes a repository with the shipped Agentfile, and returns the command that runs it. A container
    /// gets the host's programs in place of the profile's image.
    fn set_up(&self, lab: &Lab) -> String {
        let (mut settings, installed) = (self.settings(), format!("{LAB_FILES}/assets/agent"));
        settings["native"] = json!(lab.backend == Backend::Native);
        if lab.backend == Backend::Container {
            lab.engine();
            let mount =
                |(source, target)| json!({"source": source, "target": target, "readonly": true});
            let mounts =
                [("/usr", "/usr"), ("/bin/bash", "/bin/bash"), (&*installed, "/opt/agents")];
            settings["mounts"] = mounts.map(mount).into();
            settings["agent"] = json!({"image": "lab", "build_script": ""});
            settings["env"] = json!({"name": "PATH", "value": "/opt/agents/bin:/usr/bin:/bin"});
        }
        format!("PATH={installed}/bin:$PATH {}", self.set_up_with(&settings))
    }

    fn set_up_with(&self, settings: &Value) -> String {
        let defaults = json!({"agent": {"own_instructions": true}, "profiles": {"lab": settings}});
        write("~/.config/agentbox/defaults.yaml", defaults.to_string());
        write(self.instructions, OWN_INSTRUCTIONS);
        repository();
        ALICE.sh(format!("agentboxctl init --profile {}", self.profile)).ok();
        format!("{}={KEY} agentboxctl run --profile lab --", self.key_variable)
    }

    fn works_headless(&self, lab: &Lab) -> Api {
        let (api, run) = (Api::start(model::answer), self.set_up(lab));
        ALICE
            .sh(format!("{run} {} '{PROMPT}' </dev/null", self.headless))
            .exits(0)
            .shows(model::DONE);
        expect_work_done(lab, &api);
        api
    }
}

pub fn repository() {
    let identity =
        "git config --global user.name Alice && git config --global user.email alice@lab.test";
    ALICE.sh(format!("{identity} && git init -q && git commit -q --allow-empty -m First")).ok();
}

/// All that the agent has sent.
fn heard(api: &Api) -> String {
    api.calls().iter().map(|call| String::from_utf8_lossy(&call.body)).collect()
}

#[track_caller]
fn expect_work_done(lab: &Lab, api: &Api) {
    let heard = heard(api);
    let denial = "denied.test is blocked by this sandbox's network policy";
    for part in
        [PROMPT, OWN_INSTRUCTIONS, "read the last lines of /run/agentbox/denials.jsonl", denial]
    {
        assert!(heard.contains(part), "the API never heard {part:?}");
    }
    for call in api.calls() {
        assert!(call.headers.iter().any(|(_, value)| value.ends_with(KEY)), "{}", call.target);
    }
    ALICE
        .sh("git log -1 --format='%an: %s' && git show HEAD:result")
        .prints("Alice: Fix the tests\nfixed");

    let read = |name| fs::read_to_string(ALICE.workspace().join(name)).unwrap();
    // Agents filter their tools' variables, and must leave those that lead git to the broker.
    assert!(
        read("seen").contains("GIT_CONFIG_KEY_0=url.")
            && read("seen").contains("=Authorization: Bearer")
    );
    assert!(!read("seen").contains(KEY));
    assert!(!read("policy").contains(".com"), "a host is open: {}", read("policy"));
    assert_eq!(lab.packets.to(B), 0);
    // The agent itself asks for nothing that its profile denies.
    let denied = Denials::read(ALICE, "").0.into_iter();
    let mut denied = BTreeSet::from_iter(denied.map(|it| it.name.unwrap_or(it.kind)));
    if api.calls()[0].header("originator").contains("codex") {
        // At a terminal it looks for an announcement, also with its tips turned off.
        denied.remove("raw.githubusercontent.com");
    }
    assert_eq!(Vec::from_iter(denied), ["denied.test"]);
}

#[apply(on_both_backends)]
fn claude_code_works_headless(lab: &Lab) {
    CLAUDE_CODE.works_headless(lab);
}

#[apply(on_both_backends)]
fn codex_works_headless_over_a_websocket(lab: &Lab) {
    let calls = CODEX.works_headless(lab).calls();
    assert!(
        calls.iter().any(|it| it.method == MESSAGE) && calls.iter().all(|it| it.method != "POST")
    );
}

#[apply(on_both_backends)]
fn copilot_works_headless(lab: &Lab) {
    COPILOT.works_headless(lab);
}

#[apply(on_both_backends)]
fn gemini_works_headless(lab: &Lab) {
    GEMINI.works_headless(lab);
}
