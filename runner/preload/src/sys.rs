//! The functions of libc that we stand in front of: all of this library's `unsafe`.
#![allow(unsafe_code)]

use crate::{Broker, symbols};
use libc::{FILE, c_char, c_int, c_long, c_void, pthread_attr_t, pthread_t};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use slurm_nsys_protocol::perf::{ATTR_SIZE, Request};
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::ffi::CStr;
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::time::Duration;

type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;
type Fopen = unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE;
/// `pthread_exit` unwinds.
type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
type CreateThread =
    unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Routine, *mut c_void) -> c_int;

const FD_CLOEXEC: u64 = 8;

/// libc's own function. No lock guards the look-up, since locks call `syscall` themselves.
fn next(name: &CStr, known: &AtomicPtr<c_void>) -> *mut c_void {
    if known.load(Ordering::Relaxed).is_null() {
        // SAFETY: the name is a C string.
        known.store(
            unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) },
            Ordering::Relaxed,
        );
    }
    known.load(Ordering::Relaxed)
}

/// # Safety
/// As for libc's. On x86-64 and AArch64, variadic integers are passed as named ones are.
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
            Err(errno) => (errno.set(), -1).1,
        };
    }
    // SAFETY: that is the function's type, and the arguments are the caller's.
    unsafe {
        std::mem::transmute::<*mut c_void, Syscall>(next(c"syscall", &NEXT))(call, a, b, c, d, e, f)
    }
}

/// As the kernel does, takes size 0 for the oldest, and a newer struct if what is new is zero.
///
/// # Safety
/// The pointer is to a `perf_event_attr` that is as large as it says.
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

/// # Safety
/// `real` is libc's `fopen` or `fopen64`, and the arguments are fit for it.
unsafe fn open_file(real: *mut c_void, path: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: a path that is not null is a C string.
    let name = if path.is_null() {
        &[]
    } else {
        unsafe { CStr::from_ptr(path) }.to_bytes()
    };
    // SAFETY: so is a mode.
    if !mode.is_null() && unsafe { CStr::from_ptr(mode) }.to_bytes().starts_with(b"w") {
        crate::note_if_settings(name);
    }
    let ours = match str::from_utf8(name) {
        Ok(ParanoidLevel::FILE) => Broker::find().and_then(|broker| broker.level_file()),
        Ok(symbols::FILE) if symbols::are_useless() => Some(c"/dev/null".into()),
        _ => None,
    };
    // SAFETY: both have this type.
    unsafe {
        std::mem::transmute::<*mut c_void, Fopen>(real)(
            ours.as_deref().map_or(path, CStr::as_ptr),
            mode,
        )
    }
}

/// # Safety
/// As for libc's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fopen(path: *const c_char, mode: *const c_char) -> *mut FILE {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: the arguments are the caller's.
    unsafe { open_file(next(c"fopen", &NEXT), path, mode) }
}

/// # Safety
/// As for libc's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fopen64(path: *const c_char, mode: *const c_char) -> *mut FILE {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: the arguments are the caller's.
    unsafe { open_file(next(c"fopen64", &NEXT), path, mode) }
}

/// A new thread, which frees this once it is released.
struct Held {
    routine: Routine,
    argument: *mut c_void,
    is_released: AtomicBool,
}

/// The sampler thread of nsys 2023.4 and 2026.1 follows a pointer that its creator sets only after
/// this call. So a new thread waits until the call is over. It polls: to wake it would be a chance
/// to preempt the creator.
///
/// # Safety
/// As for libc's.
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
/// The pointer is from a `Box<Held>`, and no other thread runs it.
unsafe extern "C-unwind" fn run_once_released(held: *mut c_void) -> *mut c_void {
    let held = held.cast::<Held>();
    // SAFETY: the creator's last use of it is the release. Nothing is left to drop when the routine
    // runs.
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

/// The broker's `errno`, and the event if there was room for it. `flags` are those of
/// `perf_event_open`.
pub fn receive_answer(socket: &OwnedFd, flags: u64) -> Result<(i32, Option<OwnedFd>), Errno> {
    let (mut code, mut space) = ([0; 4], nix::cmsg_space!(RawFd));
    let flags = if flags & FD_CLOEXEC == 0 {
        MsgFlags::empty()
    } else {
        MsgFlags::MSG_CMSG_CLOEXEC
    };
    let mut data = [IoSliceMut::new(&mut code)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut space), flags)?;
    let event = match message
        .cmsgs()
        .ok()
        .and_then(|mut messages| messages.next())
    {
        // SAFETY: the kernel has just made this descriptor for us.
        Some(ControlMessageOwned::ScmRights(fds)) => {
            fds.first().map(|fd| unsafe { OwnedFd::from_raw_fd(*fd) })
        }
        _ => None,
    };
    if message.bytes == 4 {
        Ok((i32::from_ne_bytes(code), event))
    } else {
        Err(Errno::EPIPE)
    }
}
