//! Waits for a child process without ever blocking on it.

use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

/// Returns the child's status, or kills the child and returns `None` if it outlives `deadline`.
///
/// A child that was killed is not waited for, because it may be stuck in a driver or a file system.
pub fn wait_or_kill(mut child: Child, deadline: Instant) -> Option<ExitStatus> {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(status) = child.try_wait().ok()? {
            return Some(status);
        }
        if Instant::now() > deadline {
            let _ = child.kill();
            return None;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
