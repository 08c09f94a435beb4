//! The file in scratch through which the runner instructs the guard.
//!
//! Each entry is a [`Key`] as one byte, a value, and a NUL. So a value can be used as a C string
//! right where it is mapped.

use core::ffi::CStr;

/// nsys sets this variable to its scratch directory.
pub const SCRATCH_VARIABLE: &[u8] = b"NSYS_AGENT_TMP_DIR";
/// The name of the file in scratch. While it exists, a new process can load nsys's libraries.
pub const FILE: &str = "guard";
/// The guard leaves its notes in this subdirectory of scratch.
pub const NOTES: &str = "notes";
/// A process that starts NVTX leaves a note whose name is this letter and its pid.
pub const USES_NVTX: u8 = b'N';

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Key {
    Scratch = b'S',
    /// The part of `LD_PRELOAD` that was added for nsys.
    Preload = b'P',
    /// A `NAME=value` that was added for nsys. There is one entry for each.
    Variable = b'V',
    /// A directory of nsys's libraries. There is one entry for each.
    Directory = b'D',
    /// nsys's library for NVTX, if NVTX has been told to load the guard instead.
    Nvtx = b'N',
    /// This is present if NVTX must not start in a forked child.
    NoNvtxInForks = b'F',
}

#[derive(Clone, Copy)]
pub struct Settings<'a>(pub &'a [u8]);

impl<'a> Settings<'a> {
    pub fn all(self, key: Key) -> impl Iterator<Item = &'a CStr> {
        let entries = self.0.split_inclusive(|byte| *byte == 0);
        entries.filter_map(move |entry| {
            CStr::from_bytes_with_nul(entry.strip_prefix(&[key as u8])?).ok()
        })
    }

    /// Returns an empty value for a key that is missing.
    pub fn get(self, key: Key) -> &'a [u8] {
        self.all(key).next().map_or(&[], CStr::to_bytes)
    }
}
