//! The execution service, through its real clients.

mod access;
mod agents;
mod bounds;
pub mod clients;
mod executions;
mod history;
mod mcp;
mod openapi;
pub mod requests;
mod resilience;
mod sessions;
