//! Whether an engine's containers would be under this kernel's hooks. This only gives the reason
//! early: a container that is not in its sandbox's cgroup, or has a kernel of its own, never passes
//! the gate.

use bollard::models::{SystemInfo, SystemInfoCgroupDriverEnum as CgroupDriver};

use crate::workload::Resources;

/// Parts of the usual names of runtimes whose containers have a kernel of their own.
const RUNTIMES_WITH_A_KERNEL: [&str; 3] = ["runsc", "kata", "krun"];

/// What is wrong with the engine and what to do, as the rest of a sentence about it.
pub fn objection(info: &SystemInfo, our_kernel: &str) -> Option<String> {
    let has = |option| has_security_option(info, option);
    let kernel = info.kernel_version.as_deref().unwrap_or(our_kernel);
    let runtime = default_runtime(info);
    Some(if info.operating_system.as_ref().is_some_and(|name| name.contains("Docker Desktop")) {
        "is Docker Desktop, whose containers run in a virtual machine; use Docker Engine".into()
    } else if kernel != our_kernel {
        format!(
            "runs on another kernel ({kernel:?}), so on another host or in a virtual machine; \
             use this host's engine"
        )
    } else if has("rootless") || info.cgroup_driver == Some(CgroupDriver::NONE) {
        "is rootless, so it cannot put a container in the sandbox's cgroup; \
         use the system's engine"
            .into()
    } else if has("userns") {
        "remaps users, so a container could not run as you; turn off userns-remap".into()
    } else if is_snap(info) {
        "is Docker from the snap, which cannot mount agentbox's files in /var/lib or run a \
         container with no-new-privileges; install the package docker.io or docker-ce in its place"
            .into()
    } else if RUNTIMES_WITH_A_KERNEL.iter().any(|name| runtime.contains(name)) {
        format!(
            "starts containers with {runtime:?}, and a runtime with a kernel of its own, such as \
             gVisor or Kata, hides their sockets from the firewall; make runc or crun the default, \
             and choose gVisor with --runtime runsc"
        )
    } else {
        return None;
    })
}

/// Each is listed as in `name=seccomp,profile=default`.
pub fn has_security_option(info: &SystemInfo, name: &str) -> bool {
    let mut fields = info.security_options.iter().flatten().flat_map(|option| option.split(','));
    fields.any(|field| field.strip_prefix("name=") == Some(name))
}

/// The data root can be moved, but a snap always takes its base for the operating system.
fn is_snap(info: &SystemInfo) -> bool {
    info.docker_root_dir.as_ref().is_some_and(|root| root.starts_with("/var/snap/"))
        || info.operating_system.as_ref().is_some_and(|name| name.starts_with("Ubuntu Core"))
}

/// The program's name, since a runtime can be registered under any.
fn default_runtime(info: &SystemInfo) -> &str {
    let name = info.default_runtime.as_deref().unwrap_or("runc");
    let entry = info.runtimes.as_ref().and_then(|runtimes| runtimes.get(name));
    let path = entry.and_then(|runtime| runtime.path.as_deref()).filter(|path| !path.is_empty());
    match path.map_or(name, file_name) {
        // The gate leaves the work to another runtime.
        "agentboxctl" => {
            let arguments = entry.and_then(|runtime| runtime.runtime_args.as_ref());
            let mut words = arguments.into_iter().flatten().flat_map(|it| it.splitn(2, '='));
            match words.find(|word| ["--runc", "--runsc"].contains(word)) {
                Some("--runsc") => "runsc",
                flag => flag.and(words.next()).map_or("runc", file_name),
            }
        }
        other => other,
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A wanted limit that Docker would drop with no more than a warning.
pub fn missing_controller(info: &SystemInfo, wanted: Resources) -> Option<&'static str> {
    let controllers = [
        ("memory", wanted.memory.is_some(), info.memory_limit),
        ("cpu", wanted.cpus.is_some(), info.cpu_cfs_quota),
        ("pids", wanted.pids.is_some(), info.pids_limit),
    ];
    let missing = controllers.into_iter().find(|&(_, wanted, has)| wanted && has == Some(false));
    missing.map(|(name, ..)| name)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn verdict(info: Value) -> String {
        objection(&serde_json::from_value(info).unwrap(), "6.1.0").unwrap_or_default()
    }

    #[test]
    fn each_kind_of_unfit_engine_gets_its_own_reason() {
        let disguised = json!({ "runc": { "path": "/usr/bin/runsc" } });
        for (info, reason) in [
            (json!({ "OperatingSystem": "Docker Desktop" }), "Docker Desktop"),
            (json!({ "KernelVersion": "6.8.0-lima" }), "another kernel"),
            (json!({ "SecurityOptions": ["name=seccomp", "name=rootless"] }), "rootless"),
            (json!({ "SecurityOptions": ["name=userns"] }), "userns-remap"),
            (json!({ "DockerRootDir": "/var/snap/docker/common/var-lib-docker" }), "snap"),
            (json!({ "DockerRootDir": "/data", "OperatingSystem": "Ubuntu Core 24" }), "snap"),
            (json!({ "DefaultRuntime": "io.containerd.kata.v2" }), "kata"),
            (json!({ "DefaultRuntime": "runc", "Runtimes": disguised }), "runsc"),
        ] {
            assert!(verdict(info).contains(reason), "{reason}");
        }
        assert_eq!(verdict(json!({ "KernelVersion": "6.1.0", "DefaultRuntime": "crun" })), "");
        assert_eq!(verdict(json!({ "DefaultRuntime": "site-wrapper" })), "");
    }

    #[test]
    fn the_gate_is_as_fit_as_the_runtime_behind_it() {
        let behind = |arguments: &[&str]| {
            let gate = json!({ "path": "/usr/bin/agentboxctl", "runtimeArgs": arguments });
            verdict(json!({ "DefaultRuntime": "agentbox", "Runtimes": { "agentbox": gate } }))
        };
        assert_eq!(behind(&["oci-runtime", "--"]), "");
        assert_eq!(behind(&["oci-runtime", "--runc=/bin/crun", "--"]), "");
        assert!(behind(&["oci-runtime", "--runc", "/bin/runsc", "--"]).contains("runsc"));
    }

    #[test]
    fn only_a_wanted_limit_needs_its_controller() {
        let info = SystemInfo { memory_limit: Some(false), ..Default::default() };
        let wanted = Resources { pids: Some(9), ..Default::default() };
        assert_eq!(missing_controller(&info, wanted), None);
        let wanted = Resources { memory: Some(1 << 30), ..wanted };
        assert_eq!(missing_controller(&info, wanted), Some("memory"));
    }
}
