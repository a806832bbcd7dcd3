//! A throwaway host for the end-to-end tests and benchmarks of agentbox.
//!
//! [`host`] builds the host and runs one program in it. A test runs itself that way (see
//! [`harness`]), so that its body is an ordinary root process of the lab, with plain paths, pids and
//! sockets. There [`Lab`] gives it the servers, the daemon, the engine and the sandboxes.
//!
//! What goes wrong inside a lab panics with the evidence, since every caller is a test.

pub mod addresses;
pub mod checkout;
pub mod churn;
pub mod cluster;
pub mod daemon;
pub mod denials;
pub mod engine;
pub mod files;
pub mod fleet;
pub mod guide;
pub mod harness;
pub mod hello;
pub mod host;
pub mod kernel;
pub mod lab;
pub mod paths;
pub mod prelude;
pub mod process;
pub mod sandbox;
pub mod service;
pub mod shell;
pub mod soak;
pub mod terminal;
pub mod users;
pub mod wait;
pub mod world;

pub use lab::Lab;
