//! File locks with a time limit, which `flock` itself does not offer.

use crate::error::Result;
use nix::fcntl::{Flock, FlockArg};
use std::fs::File;
use std::time::{Duration, Instant};

/// Takes an exclusive lock on `file`, or fails after `timeout`.
pub fn lock_file(file: File, timeout: Duration) -> Result<Flock<File>> {
    wait_for(file, FlockArg::LockExclusiveNonblock, timeout)
}

/// Takes a shared lock on `file`, or fails after `timeout`.
pub fn share_file(file: File, timeout: Duration) -> Result<Flock<File>> {
    wait_for(file, FlockArg::LockSharedNonblock, timeout)
}

fn wait_for(mut file: File, kind: FlockArg, timeout: Duration) -> Result<Flock<File>> {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(200));
    loop {
        file = match Flock::lock(file, kind) {
            Ok(locked) => return Ok(locked),
            Err((file, _)) if start.elapsed() < timeout => file,
            Err(_) => return Err("another call of the helper kept the lock for too long".into()),
        };
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}
