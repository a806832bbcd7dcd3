//! A container engine, and the calls that we make to it.

pub mod archive;
mod client;
mod containers;
mod fitness;
mod gvisor;
mod images;
mod locate;
mod names;
pub mod reaper;

pub use client::Engine;
pub use images::Image;
pub use names::{container_name, tag, unique_name};
