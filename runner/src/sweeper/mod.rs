//! The `sweeper` program saves what killed runners have left, and removes their scratch
//! directories.
//!
//! The plugin starts it after a step in which a task died of SIGKILL or has asked for it, and kills
//! it when its time is up. stdin has the runners' recovery records, and stdout is the socket with
//! their pinned directories. The arguments are the user's uid, gid and groups.

mod privilege;
mod recover;

use crate::output::pins::Pinned;
use crate::output::recovery::RecoveryRecord;
use anyhow::Result;
use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

const MAX_RECORD_BYTES: u64 = 16 << 20;
const MAX_RANKS: usize = 1024;

pub fn main() -> Result<()> {
    let ids = std::env::args()
        .skip(1)
        .map(|id| id.parse())
        .collect::<Result<Vec<u32>, _>>()?;
    privilege::become_user(&ids)?;

    let records = latest_records();
    let pinned = Pinned::fetch(&io::stdout());
    // Listing and copying may outlast our time, so first all manifests say where the data is.
    let outputs: Vec<_> = records
        .iter()
        .map(|record| recover::note_the_kill(record, &pinned))
        .collect();
    let mut ranks = records.iter().zip(&outputs);
    ranks.find_map(|(record, output)| recover::announce(record, output.as_ref()?));
    let mut listings = recover::Listings::new();
    for (record, output) in records.iter().zip(outputs) {
        recover::sweep(record, output, &pinned, &mut listings);
    }
    Ok(())
}

/// Reads the last record of each rank.
fn latest_records() -> Vec<RecoveryRecord> {
    let lines = io::stdin()
        .lock()
        .take(MAX_RECORD_BYTES)
        .split(b'\n')
        .map_while(Result::ok);
    let records = lines.filter_map(|line| serde_json::from_slice::<RecoveryRecord>(&line).ok());
    let by_rank: BTreeMap<_, _> = records
        .map(|record| ((record.directory.clone(), record.stem.clone()), record))
        .collect();
    by_rank.into_values().take(MAX_RANKS).collect()
}
