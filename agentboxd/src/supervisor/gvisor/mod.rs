//! Containers under gVisor. Both walls work as ever, on the sockets of gVisor's kernel or of its
//! translator. What differs is who reports a start, and how the daemon reaches the inside.

mod explain;
pub mod link;
pub mod loopback;
pub mod start;
