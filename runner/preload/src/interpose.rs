//! Exports the functions that replace libc's inside nsys. Each passes most calls on to the
//! original.
#![allow(unsafe_code)]

use crate::broker::Broker;
use crate::{settings, symbols};
use libc::{FILE, c_char, c_int, c_long, c_void, pthread_attr_t, pthread_t};
use nix::errno::Errno;
use slurm_nsys_protocol::perf::{ATTR_SIZE, Request};
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::ffi::CStr;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::time::Duration;

type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;
type Fopen = unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE;
/// A thread's start routine. It must allow unwinding, because `pthread_exit` unwinds the stack.
type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
type CreateThread =
    unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Routine, *mut c_void) -> c_int;

/// Returns libc's own function of this name, and caches it in `known`. No lock guards the look-up,
/// since locks call `syscall` themselves.
fn next(name: &CStr, known: &AtomicPtr<c_void>) -> *mut c_void {
    if known.load(Ordering::Relaxed).is_null() {
        // SAFETY: the name is a C string.
        let function = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        known.store(function, Ordering::Relaxed);
    }
    known.load(Ordering::Relaxed)
}

/// Sends `perf_event_open` to the broker, if there is one.
///
/// # Safety
/// The arguments must be valid for libc's `syscall`. That function is variadic, but x86-64 and
/// AArch64 pass variadic integers just as they pass named ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscall(
    call: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if let Some(broker) = (call == libc::SYS_perf_event_open && a != 0)
        .then(Broker::find)
        .flatten()
    {
        // SAFETY: this call's first argument is a `perf_event_attr`.
        let attr = unsafe { read_attr(a as *const u8) };
        let request = |attr| Request {
            pid: b as i32,
            cpu: c as i32,
            group: (d as i32).into(),
            flags: e as u64,
            attr,
        };
        return match attr.and_then(|attr| broker.open(request(attr))) {
            Ok(event) => event.into_raw_fd().into(),
            Err(errno) => {
                errno.set();
                -1
            }
        };
    }
    // SAFETY: that is the function's type, and the arguments are the caller's.
    unsafe {
        std::mem::transmute::<*mut c_void, Syscall>(next(c"syscall", &NEXT))(call, a, b, c, d, e, f)
    }
}

/// Copies a `perf_event_attr` of any version. Like the kernel, it takes size 0 for the oldest
/// version, and accepts a newer version if all of its new fields are zero.
///
/// # Safety
/// The pointer must be to a `perf_event_attr` that is as large as its size field says.
unsafe fn read_attr(pointer: *const u8) -> Result<[u8; ATTR_SIZE], Errno> {
    // SAFETY: the size is the second `u32`, and no such struct has fewer than 64 bytes.
    let bytes = unsafe {
        let size = pointer
            .add(4)
            .cast::<u32>()
            .read_unaligned()
            .clamp(64, 4096);
        std::slice::from_raw_parts(pointer, size as usize)
    };
    let (known, newer) = bytes.split_at(bytes.len().min(ATTR_SIZE));
    let mut attr = [0; ATTR_SIZE];
    attr[..known.len()].copy_from_slice(known);
    attr[4..8].copy_from_slice(&(known.len() as u32).to_ne_bytes());
    if newer.iter().all(|byte| *byte == 0) {
        Ok(attr)
    } else {
        Err(Errno::E2BIG)
    }
}

/// Opens a file for nsys, with a substitute for `perf_event_paranoid` or a useless symbol table.
///
/// # Safety
/// `real` must be libc's `fopen` or `fopen64`, and the arguments must be valid for it.
unsafe fn open_file(real: *mut c_void, path: *const c_char, mode: *const c_char) -> *mut FILE {
    let name = if path.is_null() {
        &[]
    } else {
        // SAFETY: a path that is not null is a C string.
        unsafe { CStr::from_ptr(path) }.to_bytes()
    };
    // SAFETY: a mode that is not null is a C string.
    if !mode.is_null() && unsafe { CStr::from_ptr(mode) }.to_bytes().starts_with(b"w") {
        settings::note_if_settings(name);
    }
    let ours = match str::from_utf8(name) {
        Ok(ParanoidLevel::FILE) => Broker::find().and_then(|broker| broker.level_file()),
        Ok(symbols::FILE) if symbols::are_useless() => Some(c"/dev/null".into()),
        _ => None,
    };
    // SAFETY: `fopen` and `fopen64` both have this type.
    unsafe {
        std::mem::transmute::<*mut c_void, Fopen>(real)(
            ours.as_deref().map_or(path, CStr::as_ptr),
            mode,
        )
    }
}

/// # Safety
/// The arguments must be valid for libc's `fopen`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fopen(path: *const c_char, mode: *const c_char) -> *mut FILE {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: the arguments are the caller's.
    unsafe { open_file(next(c"fopen", &NEXT), path, mode) }
}

/// # Safety
/// The arguments must be valid for libc's `fopen64`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fopen64(path: *const c_char, mode: *const c_char) -> *mut FILE {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: the arguments are the caller's.
    unsafe { open_file(next(c"fopen64", &NEXT), path, mode) }
}

/// What a new thread is to run once it is released. The thread frees this itself.
struct Held {
    routine: Routine,
    argument: *mut c_void,
    is_released: AtomicBool,
}

/// Creates a thread that does not run until this call is over.
///
/// The sampler thread of nsys 2023.4 and 2026.1 follows a pointer that its creator sets only after
/// this call. The new thread polls for its release, because waking it could preempt the creator.
///
/// # Safety
/// The arguments must be valid for libc's `pthread_create`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let held = Box::into_raw(Box::new(Held {
        routine,
        argument,
        is_released: AtomicBool::new(false),
    }));
    // SAFETY: that is the function's type. `held` is ours until it is released, or if no thread was
    // made.
    unsafe {
        let real = std::mem::transmute::<*mut c_void, CreateThread>(next(c"pthread_create", &NEXT));
        let error = real(thread, attributes, run_once_released, held.cast());
        match error {
            0 => (*held).is_released.store(true, Ordering::Release),
            _ => drop(Box::from_raw(held)),
        }
        error
    }
}

/// # Safety
/// The pointer must come from a `Box<Held>`, and be passed to only one thread.
unsafe extern "C-unwind" fn run_once_released(held: *mut c_void) -> *mut c_void {
    let held = held.cast::<Held>();
    // SAFETY: the creator does not use `held` after releasing it. Nothing is left to drop when the
    // routine runs, so it may unwind.
    unsafe {
        while !(*held).is_released.load(Ordering::Acquire) {
            std::thread::sleep(Duration::from_micros(100));
        }
        let Held {
            routine, argument, ..
        } = *Box::from_raw(held);
        routine(argument)
    }
}
