//! A sandbox's resolver: filter, forward, admit to both walls, and only then answer.

mod answer;
mod listen;
mod message;
mod pace;
#[cfg(test)]
mod properties;
mod resolve;
mod upstream;

pub use listen::Sockets;
