//! A plan in words, for `--dry-run` and `--debug`.

use std::fmt::Display;

use agentbox_sandbox::Seccomp;

use super::plan::{Confinement, Plan};
use crate::{
    options::{ContainerOptions, ImageScope, Runtime},
    terminal::printable,
};

#[derive(Default)]
struct Lines(Vec<String>);

impl Lines {
    fn add(&mut self, label: &str, values: impl IntoIterator<Item: Display>) {
        let line = |value| format!("{:<11}{}", format!("{label}:"), printable(&format!("{value}")));
        self.0.extend(values.into_iter().map(line));
    }
}

/// One fact a line. The variables' values are left out, since they may be secrets.
pub fn lines(plan: &Plan) -> Vec<String> {
    let (mut lines, workload) = (Lines::default(), &plan.workload);
    let access = |writable| if writable { "writable" } else { "read-only" };
    lines.add("file", plan.files.iter().map(|file| file.display()));
    match &plan.confinement {
        Confinement::Native(options) => {
            lines.add("backend", ["native"]);
            lines.add("view", [format!("{:?}", options.view).to_lowercase()]);
            lines.add("hide", options.hide.iter().map(|path| path.display()));
        }
        Confinement::Container(planned) => add_container(&mut lines, &planned.options),
    }
    lines.add("command", (!workload.command.is_empty()).then(|| format!("{:?}", workload.command)));
    lines.add("variable", workload.environment.keys());
    lines.add("variable", plan.credentials.iter().flat_map(|it| it.variables.keys()));
    lines.add("broker", &plan.credentials);

    let workspace = workload.workspace.display();
    lines.add("workspace", [format!("{workspace} ({})", access(workload.workspace_writable))]);
    lines
        .add("start", Some(workload.start.display()).filter(|_| workload.start.parent().is_some()));
    lines.add(
        "git",
        [if plan.git.protect { "private directories" } else { "the real directories" }],
    );
    lines.add("branch", &plan.git.branch);
    lines.add("protected", workload.protected.iter().map(|path| path.display()));
    lines.add("redact", workload.redact.patterns());
    lines.add("redacted", workload.redacted.iter().map(|path| path.display()));
    lines.add("home", workload.home.iter().map(|path| path.display()));
    for mount in &workload.mounts {
        let (source, target) = (mount.source.display(), mount.target.display());
        lines.add("mount", [format!("{source} at {target} ({})", access(!mount.read_only))]);
    }

    lines.add("memory", workload.resources.memory.map(|bytes| format!("{} MiB", bytes >> 20)));
    lines.add("cpus", workload.resources.cpus);
    lines.add("pids", workload.resources.pids);
    lines.add("timeout", plan.time_limit);
    let seccomp = match &workload.seccomp {
        Seccomp::Allowlist => "allowlist".into(),
        Seccomp::AllowlistAndPtrace => "allowlist and ptrace".into(),
        Seccomp::Unconfined => "unconfined".into(),
        Seccomp::File(path) => path.to_string_lossy(),
    };
    lines.add("seccomp", [seccomp]);
    lines.add("mode", [plan.network.mode]);
    lines.add("allow", &plan.network.allow);
    lines.add("deny", &plan.network.deny);
    lines.add("inbound", &plan.network.inbound);
    lines.add("asks to", plan.missing.permissions().filter(|_| plan.missing.is_blocking));
    lines.0
}

fn add_container(lines: &mut Lines, options: &ContainerOptions) {
    lines.add("backend", ["container"]);
    lines.add("image", [options.image.as_deref().unwrap_or("the default")]);
    lines.add("build", options.build_script.iter().flat_map(|script| script.lines()));
    lines.add("workdir", options.mount_point.iter().map(|path| path.display()));
    lines.add("network", &options.network);
    lines.add("publish", options.publish.iter().map(|p| format!("{}:{}", p.host, p.inside)));
    lines.add("label", options.label.iter().map(|(key, value)| format!("{key}={value}")));
    let switches = [
        ("under gVisor", options.runtime == Some(Runtime::Runsc)),
        ("as root", options.as_root == Some(true)),
        ("shared image", options.image_scope == Some(ImageScope::Shared)),
        ("kept", options.keep == Some(true)),
        ("read-only root", options.readonly_root == Some(true)),
        ("new privileges allowed", options.no_new_privileges == Some(false)),
    ];
    lines.add("container", switches.iter().filter(|(_, on)| *on).map(|(name, _)| name));
}
