//! Wraps the few calls that the workload makes into NVIDIA's libraries. All of this crate's
//! `unsafe` code is here. Each error is a clause for the user.
#![allow(unsafe_code)]

pub mod cublas;
pub mod cuda;
pub mod nvtx;

use libloading::Library;
use std::ffi::OsStr;

/// Loads a library for good, since a profiler saves its buffers from the library's exit handlers.
fn load(name: impl AsRef<OsStr>) -> Result<&'static Library, String> {
    // SAFETY: only NVIDIA's libraries are loaded, and their initialisers have no preconditions.
    let library = unsafe { Library::new(name) }.map_err(|error| error.to_string())?;
    Ok(Box::leak(Box::new(library)))
}

/// # Safety
/// `F` is the type of the function of that name.
unsafe fn function<F: Copy>(library: &'static Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller promises that `F` is the function's type.
    unsafe { library.get::<F>(name.as_bytes()) }
        .map(|symbol| *symbol)
        .map_err(|error| error.to_string())
}
