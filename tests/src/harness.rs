//! Turns a function of a [`Lab`] into tests that each run on a host of their own.
//!
//! The macros are applied with `macro_rules_attribute::apply`, which keeps the function in a form
//! that rustfmt formats.

use std::env;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::Lab;
use crate::engine::{self, Brand};
use crate::host::{self, Contents, Host};
use crate::process::Process;
use crate::sandbox::Backend;

const TEST_LIMIT: Duration = Duration::from_secs(600);
/// If this is `runsc`, the containers of all tests run under gVisor.
const RUNTIME_VARIABLE: &str = "LAB_RUNTIME";
/// A lab has an empty environment, so it learns that from this filter, which matches no test.
const UNDER_GVISOR: &str = "under-gvisor";

/// Runs `body` in a new lab, by running the test at `path` a second time there.
pub fn run(path: &str, backend: Backend, brand: Brand, with_daemon: bool, body: fn(&Lab)) {
    if host::is_inside() {
        engine::FAVOUR_SPEED.store(true, Ordering::Relaxed);
        let mut lab = Lab::start(backend);
        lab.brand = brand;
        lab.uses_gvisor = env::args().any(|argument| argument == UNDER_GVISOR);
        if with_daemon {
            lab.daemon.start();
        }
        body(&lab);
    } else {
        rerun_in_lab(path, Contents::Clients);
    }
}

/// Runs `body` in a new lab that has these contents and no daemon.
pub fn run_with(contents: Contents, path: &str, body: fn(&Lab)) {
    if host::is_inside() {
        body(&Lab::start(Backend::Native));
    } else {
        rerun_in_lab(path, contents);
    }
}

fn rerun_in_lab(path: &str, contents: Contents) {
    let (_crate, name) = path.split_once("::").expect("a module path starts with the crate");
    let host = Host::claim_with(contents).unwrap_or_else(|error| panic!("{error:#}"));
    let uses_gvisor =
        name.ends_with("::gvisor") || env::var(RUNTIME_VARIABLE).is_ok_and(|it| it == "runsc");
    let arguments =
        ["--exact", name, "--nocapture"].into_iter().chain(uses_gvisor.then_some(UNDER_GVISOR));
    let mut command = host.rerun(arguments).expect("the lab is built");
    let outcome = Process::spawn(&mut command).finish_within(TEST_LIMIT);
    eprint!("{}", outcome.stderr);
    let passed = outcome.status == 0 && outcome.text().contains(" 1 passed;");
    assert!(passed, "the test failed in its lab, with status {}", outcome.status);
}

/// Declares one test for each `name: back end` pair.
#[macro_export]
macro_rules! lab_tests {
    ($with_daemon:literal, [$($test:ident: $backend:ident $(on $brand:ident)?),+], $(#[$meta:meta])* fn $name:ident $($rest:tt)*) => {
        $(#[$meta])*
        fn $name $($rest)*

        mod $name {
            $(
                #[test]
                fn $test() {
                    let path = concat!(module_path!(), "::", stringify!($test));
                    let backend = $crate::sandbox::Backend::$backend;
                    let brand = [$($crate::engine::Brand::$brand,)? Default::default()][0];
                    $crate::harness::run(path, backend, brand, $with_daemon, super::$name);
                }
            )+
        }
    };
}

/// Runs the function once on each back end, with the daemon started.
#[macro_export]
macro_rules! on_both_backends {
    ($($function:tt)*) => {
        $crate::lab_tests!(true, [native: Native, container: Container], $($function)*);
    };
}

/// Runs the function on the native back end, with the daemon started.
#[macro_export]
macro_rules! on_native {
    ($($function:tt)*) => { $crate::lab_tests!(true, [native: Native], $($function)*); };
}

/// Runs the function on the container back end, with the daemon started.
#[macro_export]
macro_rules! on_container {
    ($($function:tt)*) => { $crate::lab_tests!(true, [container: Container], $($function)*); };
}

/// Runs the function on the container back end, once with Docker and once with Podman.
#[macro_export]
macro_rules! on_both_engines {
    ($($function:tt)*) => {
        $crate::lab_tests!(true, [container: Container, podman: Container on Podman], $($function)*);
    };
}

/// Runs the function on the container back end, with Podman.
#[macro_export]
macro_rules! on_podman {
    ($($function:tt)*) => { $crate::lab_tests!(true, [podman: Container on Podman], $($function)*); };
}

/// Runs the function on the container back end, under gVisor.
#[macro_export]
macro_rules! on_gvisor {
    ($($function:tt)*) => { $crate::lab_tests!(true, [gvisor: Container], $($function)*); };
}

/// Runs the function natively, with Docker and with Podman.
#[macro_export]
macro_rules! everywhere {
    ($($function:tt)*) => {
        $crate::lab_tests!(
            true, [native: Native, container: Container, podman: Container on Podman], $($function)*
        );
    };
}

/// Runs the function once on each back end, on a host where no daemon has ever run.
#[macro_export]
macro_rules! without_daemon {
    ($($function:tt)*) => {
        $crate::lab_tests!(false, [native: Native, container: Container], $($function)*);
    };
}

/// Runs the function on a host with no daemon, where it can make a
/// [`Checkout`](crate::checkout::Checkout).
#[macro_export]
macro_rules! with_checkout {
    ($(#[$meta:meta])* fn $name:ident $($rest:tt)*) => {
        $(#[$meta])*
        fn $name $($rest)*

        mod $name {
            #[test]
            fn native() {
                let path = concat!(module_path!(), "::native");
                $crate::harness::run_with($crate::host::Contents::Checkout, path, super::$name);
            }
        }
    };
}

/// Runs the function on a host with no daemon, where it can start a
/// [`Cluster`](crate::cluster::Cluster).
#[macro_export]
macro_rules! with_cluster {
    ($(#[$meta:meta])* fn $name:ident $($rest:tt)*) => {
        $(#[$meta])*
        fn $name $($rest)*

        mod $name {
            #[test]
            fn kubernetes() {
                let path = concat!(module_path!(), "::kubernetes");
                $crate::harness::run_with($crate::host::Contents::Cluster, path, super::$name);
            }
        }
    };
}
