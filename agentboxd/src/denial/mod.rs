//! Where a denial goes: to the deny log, the journal and the bus, and to the process that met it.
//! The log also has what was allowed.

mod allowed;
mod announce;
mod archive;
mod companions;
mod event;
mod line;
mod log;
mod log_file;
mod notices;
mod pod_events;
mod recorder;

pub use self::{
    allowed::{AllowedLog, CountedFlow},
    announce::Announcer,
    event::{Denial, command, printable},
    notices::{NoticeQueue, Recipient},
    recorder::{DenialRecorder, DenialSinks},
};
