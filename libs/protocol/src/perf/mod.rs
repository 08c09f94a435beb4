//! perf inside the job's cgroup: what the preload library sends to the helper's broker, and
//! which of those requests the broker may pass to the kernel.
//!
//! A request is one packet of [`Request::SIZE`] bytes, with one socket for the answer. The answer
//! is an `errno` of four bytes; with 0 comes the event's descriptor.

mod allowed;
#[cfg(test)]
mod tests;

pub use allowed::{Allowed, Refusal};

/// How many requests a broker serves. nsys needs one for each CPU and up to 170 more. In a
/// window that opens late, it needs one for each CPU and thread.
pub const MAX_REQUESTS: u32 = 1 << 20;
/// Of the newest `perf_event_attr` that we know, that of Linux 6.3.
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

/// What the runner and the preload library agree on.
pub mod preload {
    /// In nsys's environment: `DESCRIPTOR:INODE:FOLDER`, the first two of the broker's socket.
    pub const VARIABLE: &str = "SLURM_NSYS_PERF";
    /// In that folder: what nsys is to read as `perf_event_paranoid`.
    pub const LEVEL: &str = "level";
    /// Empty files that the library makes there: the broker has opened an event on nsys itself,
    pub const REACHED: &str = "reached";
    /// or on another process,
    pub const ATTACHED: &str = "attached";
    /// or has not answered.
    pub const LOST: &str = "lost";
    /// How the paths of nsys's settings for the program start. Before nsys makes one, the library
    /// makes an empty file of that name in TMPDIR.
    pub const SETTINGS: &str = "/tmp/injection_config_";
}
