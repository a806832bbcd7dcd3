//! What is measured: agentbox, and whatever it is compared with.

use agentbox_lab::Lab;
use agentbox_lab::sandbox::Backend;
use agentbox_lab::shell::Shell;

/// One way of running the workloads.
pub struct Subject {
    /// Its name in the report.
    pub name: &'static str,
    /// Where the workloads run. The first subject on a back end is the baseline of the others.
    pub backend: Backend,
    /// Sets it up so that `*.example.test` is allowed, and gives a shell under it.
    pub start: fn(&Lab) -> Shell,
}

/// All subjects, in the order of the report.
pub const SUBJECTS: [Subject; 4] = [
    Subject { name: "host, no firewall", backend: Backend::Native, start: Lab::unconfined },
    Subject { name: "agentbox, native", backend: Backend::Native, start: agentbox },
    Subject { name: "container, no firewall", backend: Backend::Container, start: Lab::unconfined },
    Subject { name: "agentbox, container", backend: Backend::Container, start: agentbox },
];

fn agentbox(lab: &Lab) -> Shell {
    lab.daemon.start();
    let launch = lab.launch("--allow *.example.test --allow *.example.test:7");
    Shell::start(&mut launch.command(&["sh"]))
}
