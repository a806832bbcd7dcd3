//! The connections that the hooks lead to the broker. Each module uses only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `listener` | Accepts them |
//! | `connection` | Passes one on unopened, or ends its TLS and serves HTTP |
//! | `exchange` | Judges one request, and forwards it |
//! | `site` | The daemon's verdict on a connection, kept current |
//! | `upstream` | The connections to the real server |
//! | `opening`, `head`, `framing` | Read a connection's first bytes, and a request's head |
//! | `context` | What a sandbox's connections share |

mod connection;
mod context;
mod exchange;
mod framing;
mod head;
mod listener;
mod opening;
mod site;
mod upstream;

pub use self::{context::LoadRoots, listener::Inspector};
