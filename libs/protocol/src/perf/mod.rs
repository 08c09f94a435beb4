//! Defines the requests that the preload library sends to the helper's perf broker, and which of
//! them the broker may pass on to the kernel.
//!
//! A request is one packet of [`Request::SIZE`] bytes, which carries one socket for the answer. The
//! answer is an `errno` of four bytes. If that is 0, the event's descriptor comes with it.

mod allowed;
mod header;
#[cfg(test)]
mod tests;

pub use allowed::{Allowed, Refusal};

/// How many requests a broker serves. nsys needs one for each CPU and up to 170 more. In a
/// window that opens late, it needs one for each CPU and thread.
pub const MAX_REQUESTS: u32 = 1 << 20;
/// The size of the newest `perf_event_attr` that we know, which is that of Linux 6.3.
pub const ATTR_SIZE: usize = 136;

/// The arguments of `perf_event_open`, by value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub pid: i32,
    pub cpu: i32,
    pub group: i64,
    pub flags: u64,
    pub attr: [u8; ATTR_SIZE],
}

impl Request {
    pub const SIZE: usize = 24 + ATTR_SIZE;

    pub fn encode(&self) -> Vec<u8> {
        let Request {
            pid,
            cpu,
            group,
            flags,
            attr,
        } = self;
        [
            &pid.to_ne_bytes()[..],
            &cpu.to_ne_bytes(),
            &group.to_ne_bytes(),
            &flags.to_ne_bytes(),
            attr,
        ]
        .concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Request> {
        let (pid, rest) = bytes.split_first_chunk()?;
        let (cpu, rest) = rest.split_first_chunk()?;
        let (group, rest) = rest.split_first_chunk()?;
        let (flags, attr) = rest.split_first_chunk()?;
        Some(Request {
            pid: i32::from_ne_bytes(*pid),
            cpu: i32::from_ne_bytes(*cpu),
            group: i64::from_ne_bytes(*group),
            flags: u64::from_ne_bytes(*flags),
            attr: attr.try_into().ok()?,
        })
    }
}

/// The names through which the runner and the preload library communicate.
pub mod preload {
    /// While this variable is set, nsys's importer exits at once. It first writes its path, a NUL and
    /// its `LD_LIBRARY_PATH` to the file that the variable names.
    pub const NO_IMPORTER: &str = "SLURM_NSYS_NO_IMPORTER";
    /// This variable in nsys's environment holds `DESCRIPTOR:INODE:DIRECTORY`. The first two
    /// identify the broker's socket, and the directory holds the next four files.
    pub const VARIABLE: &str = "SLURM_NSYS_PERF";
    /// The runner writes this file, which nsys then reads in place of `perf_event_paranoid`.
    pub const LEVEL: &str = "level";
    /// The library creates this file once the broker has opened an event on nsys itself.
    pub const REACHED: &str = "reached";
    /// The library creates this file once the broker has opened an event on another process.
    pub const ATTACHED: &str = "attached";
    /// The library creates this file if the broker has failed to answer.
    pub const LOST: &str = "lost";
    /// The prefix of the files in which nsys passes settings to the program. Before nsys creates
    /// one, the library creates an empty file of the same name in TMPDIR.
    pub const SETTINGS: &str = "/tmp/injection_config_";
}
