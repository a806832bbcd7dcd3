//! The README and the manual are true: their commands run, and their links lead somewhere.

pub mod guides;
mod links;
mod readme;
