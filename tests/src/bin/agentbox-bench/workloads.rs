//! The work that each subject does.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use agentbox_lab::addresses::numbered;
use agentbox_lab::world;

/// One operation, repeated.
pub struct Workload {
    /// Its heading in the report.
    pub name: &'static str,
    /// Starts the servers that it needs beyond the lab's own.
    pub prepare: fn(),
    /// Prints the median duration of the operation in nanoseconds.
    pub script: &'static str,
}

/// All workloads, in the order of the report.
pub const WORKLOADS: [Workload; 2] = [
    Workload {
        name: "Connect, echo one byte, close",
        prepare: serve_echo,
        script: "stopwatch connect 5000 n0.example.test 7",
    },
    Workload {
        name: "Look up a name that yields a new address",
        prepare: || (),
        script: "stopwatch lookup 1000 example.test",
    },
];

/// Serves one client at a time: a thread for each would cost more than any firewall, and hide it.
fn serve_echo() {
    let listener = world::enter(|| TcpListener::bind((numbered(0), 7))).expect("the port is free");
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut byte = [0];
            while stream.read_exact(&mut byte).and_then(|()| stream.write_all(&byte)).is_ok() {}
        }
    });
}
