//! Keeps the program from closing nsys's descriptors.
//!
//! Daemons and launchers close every descriptor that they do not know. nsys would then hang at the
//! program's exit, or write into the next file that gets the same number. So such a `close` reports
//! success, and does nothing.

use super::scratch;
use super::sys::{self, Next};
use crate::environment::Text;
use crate::settings::{Key, Settings};
use core::ffi::{c_int, c_uint};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// nsys's descriptors are among the first that are free, so only this many are looked at.
const WATCHED: c_int = 64;
/// This stands for a descriptor that was open before nsys started.
const INHERITED: u64 = u64::MAX;

/// For each descriptor of nsys's, this holds its inode. For any other it holds 0.
static INODES: [AtomicU64; WATCHED as usize] = [const { AtomicU64::new(0) }; WATCHED as usize];
/// nsys wakes its threads through the descriptors whose bits are set here.
static WAKERS: AtomicU64 = AtomicU64::new(0);

static CLOSE: Next<unsafe extern "C" fn(c_int) -> c_int> = Next::named(c"close");

fn watched() -> impl Iterator<Item = (c_int, &'static AtomicU64)> {
    (0..).zip(&INODES)
}

/// An inherited descriptor is never close-on-exec. So even if nsys has started before the guard, as
/// on an old glibc, its event descriptors are not taken for inherited.
pub fn note_inherited() {
    for (fd, inode) in watched() {
        // SAFETY: this request takes no argument.
        let flags = unsafe { libc::syscall(libc::SYS_fcntl, fd, libc::F_GETFD) };
        inode.store(if flags == 0 { INHERITED } else { 0 }, Relaxed);
    }
}

/// Protects what has been opened since the process began and looks like nsys's: event
/// descriptors, sockets, and files in scratch. Returns whether nsys has started threads.
pub fn protect_new(settings: Settings) -> bool {
    CLOSE.find();
    for (fd, inode) in watched() {
        let is_new = inode.swap(0, Relaxed) != INHERITED;
        let Some(status) = sys::status(fd) else {
            continue;
        };
        let mut buffer = [0; 4096];
        let link = Text::of([b"/proc/self/fd/", sys::digits(fd, &mut [0; 10])]);
        let target = link.and_then(|link| sys::read_link(link.as_c_str(), &mut buffer));
        let target = target.unwrap_or_default().to_bytes();
        let has_no_file = target.starts_with(b"anon_inode:") || target.starts_with(b"socket:");
        if is_new && has_no_file || target.starts_with(settings.get(Key::Scratch)) {
            inode.store(status.st_ino, Relaxed);
            WAKERS.fetch_or(
                u64::from(target.starts_with(b"anon_inode:[event")) << fd,
                Relaxed,
            );
        }
    }
    has_threads_of_nsys()
}

pub fn has_threads_of_nsys() -> bool {
    WAKERS.load(Relaxed) != 0 && !scratch::is_forked_child()
}

fn is_still_nsyss(fd: c_int, inode: u64) -> bool {
    sys::keeping_errno(|| sys::status(fd)).is_some_and(|status| status.st_ino == inode)
}

/// Returns whether the program has got past the guard, as with `dup2` or a raw system call.
pub fn are_lost() -> bool {
    let mut wakers = watched().filter(|(fd, _)| WAKERS.load(Relaxed) >> fd & 1 == 1);
    has_threads_of_nsys() && wakers.any(|(fd, inode)| !is_still_nsyss(fd, inode.load(Relaxed)))
}

fn must_stay_open(fd: c_int) -> bool {
    let Some(inode) = INODES
        .get(fd as usize)
        .filter(|inode| inode.load(Relaxed) != 0)
    else {
        return false;
    };
    if scratch::is_forked_child() {
        return false;
    }
    // nsys's own threads close its file of events when a window ends.
    if sys::thread_name().starts_with(b"[NSys") {
        inode.store(0, Relaxed);
        WAKERS.fetch_and(!(1 << fd), Relaxed);
        return false;
    }
    is_still_nsyss(fd, inode.load(Relaxed))
}

/// # Safety
/// As for libc's function, nothing may use the descriptor afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    if must_stay_open(fd) {
        return 0;
    }
    // SAFETY: the argument is the caller's.
    CLOSE.call(-1, |next| unsafe { next(fd) })
}

/// Closes the watched descriptors of the range one by one, and returns the first that is left.
fn close_watched(first: c_uint, last: c_uint) -> c_uint {
    for fd in (first..=last).map_while(|fd| c_int::try_from(fd).ok().filter(|fd| *fd < WATCHED)) {
        if !must_stay_open(fd) {
            // SAFETY: the caller has asked for this.
            sys::keeping_errno(|| unsafe { libc::syscall(libc::SYS_close, fd) });
        }
    }
    first.max(WATCHED as c_uint)
}

/// # Safety
/// As for libc's function, nothing may use the descriptors afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn close_range(mut first: c_uint, last: c_uint, flags: c_int) -> c_int {
    if flags == 0 && first <= last {
        first = close_watched(first, last);
        if first > last {
            return 0;
        }
    }
    // SAFETY: this is how libc defines it.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) as c_int }
}

/// # Safety
/// As for libc's function, nothing may use the descriptors afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn closefrom(first: c_int) {
    static NEXT: Next<unsafe extern "C" fn(c_int)> = Next::named(c"closefrom");
    let first = close_watched(first.max(0) as c_uint, c_uint::MAX);
    // SAFETY: the range is a part of the caller's. Without a `closefrom`, the kernel is asked.
    unsafe {
        match NEXT.find() {
            Some(next) => next(first as c_int),
            None => _ = close_range(first, c_uint::MAX, 0),
        }
    }
}
