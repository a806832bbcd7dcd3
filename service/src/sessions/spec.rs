//! What a session's sandbox is made from.

use agentbox_sandbox::{Resources, Spec};

use super::live::OUTPUTS;
use crate::{
    hosts::Access,
    settings::SessionSettings,
    template::{Template, WORKSPACE},
};

const HOME: &str = "/home/sandbox";
const SCRATCH: [&str; 5] = [WORKSPACE, OUTPUTS, "/mnt/user-data/uploads", "/tmp", HOME];

pub fn spec(template: &Template, settings: &SessionSettings, access: &Access) -> Spec {
    let mut spec = template.spec(access, HOME, &SCRATCH, settings.limits.disk_bytes());
    let (own, usual) = (spec.workload.resources, settings.limits.resources());
    spec.workload.resources = Resources {
        memory: own.memory.or(usual.memory),
        cpus: own.cpus.or(usual.cpus),
        pids: own.pids.or(usual.pids),
    };
    spec
}
