//! The guard's calls into the kernel and the dynamic loader.
//!
//! They go through `syscall`, because nsys would record libc's wrappers as calls of the program's,
//! and a sanitizer would start up inside them.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};
use libc::{AT_FDCWD, syscall};

/// A null-terminated array of C strings, or null. Only libc's callers make this type.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Strings(pub *const *const c_char);

impl Strings {
    pub fn iter<'a>(self) -> impl Iterator<Item = &'a CStr> + Clone {
        (0..).map_while(move |index| {
            // SAFETY: the array outlives the call that received it, and the walk ends at its null.
            unsafe {
                let entry = if self.0.is_null() {
                    ptr::null()
                } else {
                    *self.0.add(index)
                };
                (!entry.is_null()).then(|| CStr::from_ptr(entry))
            }
        })
    }
}

/// The function of type `F` that one of ours replaces.
pub struct Next<F> {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    signature: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    /// `F` must be the type of a pointer to the named function.
    pub const fn named(name: &'static CStr) -> Next<F> {
        Next {
            name,
            address: AtomicPtr::new(ptr::null_mut()),
            signature: PhantomData,
        }
    }

    pub fn find(&self) -> Option<F> {
        let mut address = self.address.load(Ordering::Relaxed);
        if address.is_null() {
            // SAFETY: the name is a C string.
            address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
            self.address.store(address, Ordering::Relaxed);
        }
        // SAFETY: `F` is a function pointer, and so has the size of an address.
        (!address.is_null()).then(|| unsafe { core::mem::transmute_copy(&address) })
    }

    /// Returns `failure` and sets `errno` if this libc lacks the function.
    pub fn call(&self, failure: c_int, with: impl FnOnce(F) -> c_int) -> c_int {
        self.find().map_or_else(
            || {
                // SAFETY: each thread has this location.
                unsafe { *libc::__errno_location() = libc::ENOSYS };
                failure
            },
            with,
        )
    }
}

/// Runs `work` without a trace in `errno`.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: each thread has this location.
    unsafe {
        let errno = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = errno;
        result
    }
}

pub fn pid() -> c_int {
    // SAFETY: this call takes no argument.
    unsafe { syscall(libc::SYS_getpid) as c_int }
}

pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: a name has at most 16 bytes.
    unsafe { syscall(libc::SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

pub fn soft_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limits = [u64::MAX; 2];
    // SAFETY: the kernel writes the soft and the hard limit, and reads nothing.
    unsafe {
        syscall(
            libc::SYS_prlimit64,
            0,
            resource,
            ptr::null::<u64>(),
            limits.as_mut_ptr(),
        )
    };
    limits[0]
}

pub fn exists(path: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { syscall(libc::SYS_faccessat, AT_FDCWD, path.as_ptr(), libc::R_OK) == 0 }
}

pub fn create_empty(path: &CStr) {
    // SAFETY: the path is a C string.
    unsafe {
        syscall(
            libc::SYS_mknodat,
            AT_FDCWD,
            path.as_ptr(),
            libc::S_IFREG | 0o600,
            0,
        )
    };
}

pub fn status(fd: c_int) -> Option<libc::stat> {
    // SAFETY: `stat` is plain data, and is laid out as the kernel's on 64-bit machines.
    unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        (syscall(libc::SYS_fstat, fd, &raw mut status) == 0).then_some(status)
    }
}

/// Maps a file for the rest of the process's life. The copy is private and writable, since a part
/// of it may enter the environment, into whose entries gawk writes for a moment.
pub fn map(path: &CStr) -> Option<&'static [u8]> {
    // SAFETY: the path is a C string. The mapping is never removed, and its file never changes.
    unsafe {
        let fd = syscall(libc::SYS_openat, AT_FDCWD, path.as_ptr(), libc::O_CLOEXEC);
        let length = status(fd as c_int)?.st_size as usize;
        let start = syscall(
            libc::SYS_mmap,
            0usize,
            length,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE,
            fd,
            0usize,
        );
        syscall(libc::SYS_close, fd);
        (start != -1).then(|| core::slice::from_raw_parts(start as *const u8, length))
    }
}

pub fn read_link<'a>(link: &CStr, buffer: &'a mut [u8]) -> Option<&'a CStr> {
    // SAFETY: the kernel writes no more than the buffer holds.
    let length = unsafe {
        syscall(
            libc::SYS_readlinkat,
            AT_FDCWD,
            link.as_ptr(),
            buffer.as_mut_ptr(),
            buffer.len(),
        )
    };
    *buffer.get_mut(usize::try_from(length).ok()?)? = 0;
    CStr::from_bytes_until_nul(buffer).ok()
}

/// Returns the path of this process's program, and its last part.
pub fn own_program(buffer: &mut [u8]) -> Option<(&CStr, &[u8])> {
    let path = read_link(c"/proc/self/exe", buffer)?;
    Some((path, path.to_bytes().rsplit(|byte| *byte == b'/').next()?))
}

/// Returns the decimal digits of a number that is not negative.
pub fn digits(number: c_int, buffer: &mut [u8; 10]) -> &[u8] {
    let count = number.checked_ilog10().unwrap_or(0) as usize + 1;
    for (place, digit) in buffer.iter_mut().rev().enumerate() {
        *digit = b'0' + (number / 10i32.pow(place as u32) % 10) as u8;
    }
    &buffer[10 - count..]
}
