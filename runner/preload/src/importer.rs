//! Keeps nsys from converting its capture, if the runner has asked for that.
//!
//! nsys has no flag for this. But it asks its importer for a version first, and leaves the raw
//! capture as its result if that fails. The importer inherits this library from nsys.
#![allow(unsafe_code)]

use slurm_nsys_protocol::perf::preload::NO_IMPORTER;
use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = end_if_importer;

extern "C" fn end_if_importer() {
    let Some(record) = env::var_os(NO_IMPORTER) else {
        return;
    };
    if let Some(path) = env::current_exe()
        .ok()
        .filter(|path| path.ends_with("QdstrmImporter"))
    {
        let libraries = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let _ = fs::write(
            record,
            [path.as_os_str().as_bytes(), libraries.as_bytes()].join(&0),
        );
        // SAFETY: `_exit` has no preconditions. The status is that of a missing library.
        unsafe { libc::_exit(127) }
    }
}
