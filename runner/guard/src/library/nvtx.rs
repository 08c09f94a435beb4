//! Stands between NVTX and nsys's library for it, if the runner has asked for that.

use super::{scratch, sys};
use crate::settings::{Key, Settings, USES_NVTX};
use core::ffi::{CStr, c_int, c_void};

type Initialize = unsafe extern "C" fn(*mut c_void) -> c_int;

/// As it starts, nsys sets NVTX's variable to its own library. This sets it to the guard again.
pub fn stand_in(settings: Settings) {
    let is_nvtxs = |entry: &&CStr| entry.to_bytes().starts_with(b"NVTX_INJECTION64_PATH=");
    if let Some(entry) = settings
        .all(Key::Variable)
        .find(is_nvtxs)
        .filter(|_| !settings.get(Key::Nvtx).is_empty())
    {
        // SAFETY: the entry stays mapped, and is writable.
        unsafe { libc::putenv(entry.as_ptr().cast_mut()) };
    }
}

/// Defines the entry points that NVTX and its extensions call at their first use, in the library
/// that the variable names.
macro_rules! entry_points {
    ($($name:ident = $symbol:literal,)*) => {$(
        /// # Safety
        /// The argument must be NVTX's own.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(argument: *mut c_void) -> c_int {
            // SAFETY: the argument is the caller's.
            unsafe { initialize($symbol, argument) }
        }
    )*};
}

entry_points! {
    InitializeInjectionNvtx = c"InitializeInjectionNvtx",
    InitializeInjectionNvtx2 = c"InitializeInjectionNvtx2",
    InitializeInjectionNvtxExtension = c"InitializeInjectionNvtxExtension",
}

/// Calls nsys's entry point of this name. After a 0, all of NVTX's functions do nothing.
///
/// # Safety
/// The argument must be valid for that entry point.
unsafe fn initialize(name: &CStr, argument: *mut c_void) -> c_int {
    let Some(settings) = scratch::settings() else {
        return 0;
    };
    // nsys records nothing of such a child, and before 2025.3 it crashes there.
    if scratch::is_forked_child() && settings.all(Key::NoNvtxInForks).next().is_some() {
        return 0;
    }
    let Some(path) = settings.all(Key::Nvtx).next() else {
        return 0;
    };
    scratch::note(USES_NVTX, sys::digits(sys::pid(), &mut [0; 10]));
    // SAFETY: NVTX would load this library and call this function in the same way.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            return 0;
        }
        let real = libc::dlsym(library, name.as_ptr());
        core::mem::transmute::<*mut c_void, Option<Initialize>>(real)
            .map_or(0, |real| real(argument))
    }
}
