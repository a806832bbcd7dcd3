//! What a native sandbox sees, as arguments to bubblewrap.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use agentbox_api::{Lease, paths};

use crate::run::Workload;

const ISOLATION: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-uts \
    --unshare-cgroup --cap-drop ALL --die-with-parent";
/// On most systems all but the first are links into `/usr`.
const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
const ETC: &str = "alternatives ca-certificates ca-certificates.conf crypto-policies fonts \
    gai.conf group host.conf hosts inputrc ld.so.cache ld.so.conf ld.so.conf.d locale.alias \
    localtime mime.types networks nsswitch.conf os-release passwd pki protocols resolv.conf \
    services ssl terminfo timezone";
/// Private keys among the certificates, which root could read even without capabilities.
const HIDDEN: [&str; 2] = ["/etc/ssl/private", "/etc/pki/tls/private"];
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Default)]
struct Arguments(Vec<u8>);

impl Arguments {
    fn add(&mut self, option: &str, values: &[&dyn AsRef<OsStr>]) {
        let values = values.iter().map(|value| value.as_ref().as_bytes());
        for word in [option.as_bytes()].into_iter().chain(values) {
            self.0.extend(word);
            self.0.push(0);
        }
    }
}

/// The options in the form that `--args` reads.
pub fn encode(
    workload: &Workload,
    lease: &Lease,
    filter: BorrowedFd<'_>,
    reports: BorrowedFd<'_>,
) -> Vec<u8> {
    let mut arguments = Arguments::default();
    ISOLATION.split_whitespace().for_each(|word| arguments.add(word, &[]));
    arguments.add("--seccomp", &[&filter.as_raw_fd().to_string()]);
    arguments.add("--json-status-fd", &[&reports.as_raw_fd().to_string()]);

    let home = home();
    arguments.add("--setenv", &[&"HOME", &home]);
    arguments.add("--setenv", &[&"PATH", &env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())]);
    for (name, value) in &workload.environment {
        arguments.add("--setenv", &[name, value]);
    }

    add_system(&mut arguments);
    arguments.add("--proc", &[&"/proc"]);
    arguments.add("--dev", &[&"/dev"]);
    for private in [&"/tmp" as &dyn AsRef<OsStr>, &"/var/tmp", &"/run", &home] {
        arguments.add("--tmpfs", &[private]);
    }
    arguments.add("--bind", &[&workload.workspace, &workload.workspace]);
    arguments.add("--chdir", &[&workload.workspace]);
    arguments.add("--ro-bind", &[&lease.runtime_dir, &paths::SANDBOX_DIR]);
    // Last, so that nothing can run if we die while writing and the list is cut short.
    arguments.add("--ro-bind", &[&lease.gate, &paths::SANDBOX_GATE]);
    arguments.0
}

fn add_system(arguments: &mut Arguments) {
    for folder in SYSTEM {
        match fs::read_link(folder) {
            Ok(target) => arguments.add("--symlink", &[&target, &folder]),
            Err(_) => arguments.add("--ro-bind-try", &[&folder, &folder]),
        }
    }
    let etc = ETC.split_whitespace().map(|name| Path::new("/etc").join(name));
    // Runtimes size their thread pools by the list of processors.
    for path in etc.chain(["/sys/devices/system/cpu".into()]).filter(|path| path.exists()) {
        arguments.add("--ro-bind", &[&path, &path]);
    }
    for folder in HIDDEN.iter().filter(|folder| Path::new(folder).is_dir()) {
        arguments.add("--tmpfs", &[folder]);
    }
}

/// The caller's own path, which `/etc/passwd` names too, unless a folder there would hide the
/// system or cannot be made.
fn home() -> PathBuf {
    let usable = |home: &PathBuf| {
        let mut taken = SYSTEM.iter().chain(&["/etc", "/dev", "/proc"]);
        home.is_absolute() && home.parent().is_some() && !taken.any(|path| home.starts_with(path))
    };
    env::home_dir().filter(usable).unwrap_or_else(|| "/home/agentbox".into())
}
