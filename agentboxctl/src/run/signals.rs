//! The signals that `run` passes on to its workload.

use std::{io, sync::OnceLock, thread};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, c_int};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithRawSiginfo};
use tokio::sync::mpsc;

use crate::sys;

/// The signals that are meant for the workload and would otherwise end us.
pub const FORWARDED: &[c_int] = &[SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

static CATCHER: OnceLock<mpsc::WeakSender<Caught>> = OnceLock::new();

/// A signal that we received.
pub struct Caught {
    pub number: c_int,
    /// It came from a key, so the terminal sent it to our whole process group.
    pub typed: bool,
}

/// Catches [`FORWARDED`] and SIGWINCH from now on. Until then a signal ends us, and the sandbox.
pub fn catch() -> io::Result<mpsc::Receiver<Caught>> {
    let under_nohup = sys::is_ignored(SIGHUP);
    let wanted = FORWARDED.iter().filter(|&&number| number != SIGHUP || !under_nohup);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted.chain(&[SIGWINCH]))?;
    let (sender, receiver) = mpsc::channel(16);
    let _ = CATCHER.set(sender.downgrade());
    thread::Builder::new().spawn(move || {
        for info in &mut signals {
            let number = info.si_signo;
            let typed = info.si_code == libc::SI_KERNEL && matches!(number, SIGINT | SIGQUIT);
            if sender.blocking_send(Caught { number, typed }).is_err() {
                // The workload has ended, and there is only our own clean-up left to interrupt.
                let _ = signal_hook::low_level::emulate_default_handler(number);
            }
        }
    })?;
    Ok(receiver)
}

/// Acts as if this signal had been caught. Unlike raising it, that cannot end us.
pub fn pass_on(number: c_int) {
    if let Some(catcher) = CATCHER.get().and_then(mpsc::WeakSender::upgrade) {
        let _ = catcher.try_send(Caught { number, typed: false });
    }
}

/// The exit status that stands for death by this signal.
pub fn exit_status(signal: c_int) -> u8 {
    128 + signal as u8
}
