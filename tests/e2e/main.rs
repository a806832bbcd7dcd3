//! End-to-end tests: the real binaries and real clients, each test on a lab host of its own.

mod addresses;
mod answers;
mod clients;
mod confinement;
mod deny_log;
mod explanations;
mod first_instruction;
mod grants;
mod hostile_dns;
mod lab_itself;
mod learning;
mod lifecycle;
mod limits;
mod live_policy;
mod loopback;
mod names;
mod policy_files;
mod privilege;
mod resolvers;
mod run;
mod walls;
