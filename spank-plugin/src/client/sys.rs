//! The unsafe calls that the plugin makes only in srun.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::panic::catch_unwind;
use std::time::Duration;

const NO_TIME: libc::timeval = libc::timeval {
    tv_sec: 0,
    tv_usec: 0,
};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Returns the time until this process's alarm, if one is set.
pub fn alarm_in() -> Option<Duration> {
    let mut timer = libc::itimerval {
        it_interval: NO_TIME,
        it_value: NO_TIME,
    };
    // SAFETY: the pointer is to a timer.
    unsafe { libc::syscall(libc::SYS_getitimer, libc::ITIMER_REAL, &raw mut timer) };
    let left = Duration::new(
        timer.it_value.tv_sec as u64,
        timer.it_value.tv_usec as u32 * 1000,
    );
    (!left.is_zero()).then_some(left)
}

pub fn set_alarm(after: Duration) {
    let it_value = libc::timeval {
        tv_sec: after.as_secs() as _,
        tv_usec: after.subsec_micros().into(),
    };
    let timer = libc::itimerval {
        it_interval: NO_TIME,
        it_value,
    };
    // SAFETY: the first pointer is to a timer, and the second may be null.
    unsafe {
        libc::syscall(
            libc::SYS_setitimer,
            libc::ITIMER_REAL,
            &raw const timer,
            0usize,
        )
    };
}

/// Calls the function with this process's exit status, which no SPANK hook is told.
pub fn at_exit(function: fn(c_int)) {
    extern "C" fn handler(status: c_int, function: *mut c_void) {
        // SAFETY: the argument is the function that was passed below.
        let function = unsafe { std::mem::transmute::<*mut c_void, fn(c_int)>(function) };
        let _ = catch_unwind(|| function(status));
    }
    // SAFETY: the plugin is linked so that it is never unloaded.
    unsafe { on_exit(handler, function as *mut c_void) };
}
