//! Reads files whose names come from configuration or the environment, and so may be anything.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const MAX_SIZE: u64 = 16 << 20;
/// One configuration may include at most this many files, which ends a loop of includes.
pub const MAX_INCLUDES: usize = 256;

/// Opens a regular file, and refuses anything else. Opening a FIFO would wait, and opening a device
/// can change it.
pub fn open(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
}

pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    open(path)?.take(MAX_SIZE).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
