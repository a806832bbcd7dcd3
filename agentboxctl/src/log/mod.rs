//! The deny log, read straight from its files, and `agentboxctl deny-log`.

mod cursor;
mod filter;
mod merge;
#[cfg(test)]
mod properties;
#[cfg(test)]
pub mod samples;
pub mod show;
mod tally;

use std::{
    io::{self, BufWriter, Write},
    thread,
    time::Duration,
};

use anyhow::Result;
pub use cursor::read_policy;
pub use filter::Filter;
pub use merge::Log;
pub use tally::Tally;

use crate::pump;

/// How often a follower looks for new entries.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Keep going, and print new entries as they come
    #[arg(short, long, conflicts_with_all = ["summary", "until"])]
    follow: bool,
    /// Print one line for each destination and reason, the most frequent first
    #[arg(long)]
    summary: bool,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

pub fn main(args: Args) -> Result<()> {
    let mut log = Log::visible(args.filter);
    let out = &mut BufWriter::with_capacity(pump::CHUNK, io::stdout().lock());
    if args.summary {
        let mut tally = Tally::default();
        log.read_new(|entry| {
            tally.add(&entry);
            Ok(())
        })?;
        show::summary(out, tally, args.json)?;
        return Ok(out.flush()?);
    }
    if args.follow {
        log = log.growing();
    }
    loop {
        log.read_new(|entry| {
            Ok(if args.json { show::json(out, &entry) } else { show::text(out, &entry) }?)
        })?;
        out.flush()?;
        if !args.follow {
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
}
