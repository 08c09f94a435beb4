//! Replaces the functions that start a program, so that it gets nsys's variables exactly if it can
//! load nsys. `execl`, `system` and raw system calls pass their environment on unchanged.

use super::scratch;
use super::sys::{self, Next, Strings};
use crate::environment::Environment;
use crate::settings::Settings;
use core::ffi::{CStr, c_char, c_int, c_void};

/// An environment with more entries is passed on unchanged. The new one is built on the stack.
const MAX_ENTRIES: usize = 2048;

type Path = *const c_char;
type Pointer = *mut c_void;
type Exec = unsafe extern "C" fn(Path, Strings, Strings) -> c_int;
type Spawn = unsafe extern "C" fn(Pointer, Path, Pointer, Pointer, Strings, Strings) -> c_int;

static EXECVE: Next<Exec> = Next::named(c"execve");
static EXECVPE: Next<Exec> = Next::named(c"execvpe");
static SPAWN: Next<Spawn> = Next::named(c"posix_spawn");
static SPAWNP: Next<Spawn> = Next::named(c"posix_spawnp");

unsafe extern "C" {
    static mut environ: Strings;
}

/// A look-up takes the loader's lock, so it must not be left to a forked child.
pub fn look_up() {
    let _ = (EXECVE.find(), EXECVPE.find(), SPAWN.find(), SPAWNP.find());
}

/// Calls `start` with the environment that the new program should get.
fn with_mended(given: Strings, start: impl Fn(Strings) -> c_int) -> c_int {
    let mended = scratch::settings().and_then(|settings| {
        let environment = Environment {
            entries: given.iter(),
            settings,
        };
        let traced = sys::keeping_errno(|| scratch::is_in_reach(settings));
        let must_change = if traced {
            environment.has_lost_nsys()
        } else {
            environment.loads_nsys()
        };
        must_change.then(|| with_rebuilt(given, settings, traced, &start))?
    });
    mended.unwrap_or_else(|| start(given))
}

/// This is not inlined, so that its arrays take no stack unless they are needed.
#[inline(never)]
fn with_rebuilt(
    given: Strings,
    settings: Settings,
    traced: bool,
    start: &dyn Fn(Strings) -> c_int,
) -> Option<c_int> {
    let environment = Environment {
        entries: given.iter(),
        settings,
    };
    let preload = environment.preload(traced)?;
    let mut entries = [core::ptr::null(); MAX_ENTRIES + 1];
    for (index, entry) in environment.rebuilt(traced, &preload).enumerate() {
        *entries[..MAX_ENTRIES].get_mut(index)? = entry.as_ptr();
    }
    Some(start(Strings(entries.as_ptr())))
}

/// Executes this process's program once more. It returns only if that fails.
pub fn again_without_nsys(path: &CStr, arguments: Strings, given: Strings) -> Option<c_int> {
    let settings = scratch::settings()?;
    // If the guard was loaded in some other way, it would be loaded again, without end.
    Environment {
        entries: given.iter(),
        settings,
    }
    .loads_nsys()
    .then_some(())?;
    // SAFETY: the path is a C string, and both arrays are null-terminated.
    let exec = |environment: Strings| unsafe {
        libc::syscall(libc::SYS_execve, path.as_ptr(), arguments.0, environment.0) as c_int
    };
    with_rebuilt(given, settings, false, &exec)
}

/// Defines a function that passes its arguments on to `$next`, with a mended environment.
macro_rules! replace {
    ($name:ident($($argument:ident: $type:ty),*; $given:ident) => $next:ident, $failure:expr) => {
        /// # Safety
        /// The arguments must be valid for libc's function.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type,)* $given: Strings) -> c_int {
            // SAFETY: the arguments are the caller's, or stand in for them.
            $next.call($failure, |next| with_mended($given, |mended| unsafe { next($($argument,)* mended) }))
        }
    };
}

replace!(execve(path: Path, words: Strings; given) => EXECVE, -1);
replace!(execvpe(name: Path, words: Strings; given) => EXECVPE, -1);
replace!(posix_spawn(pid: Pointer, path: Path, actions: Pointer, attributes: Pointer, words: Strings; given)
    => SPAWN, libc::ENOSYS);
replace!(posix_spawnp(pid: Pointer, name: Path, actions: Pointer, attributes: Pointer, words: Strings; given)
    => SPAWNP, libc::ENOSYS);

/// # Safety
/// The arguments must be valid for libc's function.
#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: Path, words: Strings) -> c_int {
    // SAFETY: this is how libc defines it.
    unsafe { execve(path, words, environ) }
}

/// # Safety
/// The arguments must be valid for libc's function.
#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: Path, words: Strings) -> c_int {
    // SAFETY: this is how libc defines it.
    unsafe { execvpe(name, words, environ) }
}
