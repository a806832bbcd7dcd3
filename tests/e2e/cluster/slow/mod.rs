//! Clusters of two nodes.

mod installation;
mod outages;
mod pods;
mod policies;
mod traffic;
