//! Wraps the SPANK interface and the plugin's other unsafe calls.
//!
//! These declarations are the same from Slurm 22.05 to 26.05. The host process supplies the
//! functions, so the plugin links to no Slurm library.
#![allow(unsafe_code)]

use crate::options;
use slurm_nsys_protocol::options::Opt;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;

/// The Slurm release that the plugin is built for, as in Slurm's header: 0x180b00 is 24.11.
pub const SLURM_VERSION: u32 = include!(concat!(env!("OUT_DIR"), "/slurm_version.rs"));

/// Slurm's handle, valid during the hook that received it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Spank(*mut c_void);

/// The value that Slurm passes to an option's callback. It is valid during that callback.
#[repr(transparent)]
pub struct OptionValue(*const c_char);

impl OptionValue {
    /// Returns the value, which is empty if the option was given without one.
    pub fn bytes(&self) -> &[u8] {
        if self.0.is_null() {
            return &[];
        }
        // SAFETY: only Slurm makes this type, from a C string that outlives the callback.
        unsafe { CStr::from_ptr(self.0) }.to_bytes()
    }
}

/// Slurm calls this with the option's index in `Opt::ALL`, its value, and a flag that we ignore.
pub type OptionCallback = extern "C" fn(c_int, OptionValue, c_int) -> c_int;

#[repr(C)]
struct SpankOption {
    name: *const c_char,
    arginfo: *const c_char,
    usage: *const c_char,
    has_arg: c_int,
    val: c_int,
    callback: OptionCallback,
}

unsafe extern "C" {
    safe fn spank_context() -> c_int;
    fn spank_option_register(spank: Spank, option: *const SpankOption) -> c_int;
    fn spank_get_item(spank: Spank, item: c_int, ...) -> c_int;
    fn spank_unsetenv(spank: Spank, name: *const c_char) -> c_int;
}

type Prepend = unsafe extern "C" fn(Spank, c_int, *const *const c_char) -> c_int;

/// The items of `spank_get_item` whose value is one 32-bit integer.
#[derive(Clone, Copy)]
pub enum Item {
    JobUid = 0,
    JobGid = 1,
    JobId = 2,
    StepId = 3,
    NodeId = 5,
    LocalTasks = 6,
    TotalTasks = 7,
    TaskGlobalId = 12,
    TaskExitStatus = 13,
}
const S_JOB_ARGV: c_int = 9;
const S_JOB_ENV: c_int = 10;
const S_JOB_LOCAL_TO_GLOBAL_ID: c_int = 17;
const S_JOB_SUPPLEMENTARY_GIDS: c_int = 19;

/// The kind of process that has loaded the plugin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Context {
    /// The process is srun, sbatch or salloc.
    Client,
    Stepd,
    Other,
}

pub fn context() -> Context {
    match spank_context() {
        1 | 3 => Context::Client,
        2 => Context::Stepd,
        _ => Context::Other,
    }
}

/// Returns a C string that is never freed, so that Slurm can keep it.
fn leak(text: &str) -> *const c_char {
    CString::new(text).unwrap_or_default().into_raw()
}

/// # Safety
/// `list` must be null, or a null-terminated array of C strings that outlive the iterator.
unsafe fn strings<'a>(list: *const *const c_char) -> impl Iterator<Item = &'a [u8]> {
    (0..).map_while(move |index| {
        // SAFETY: the caller vouches for the array, and the walk ends at its first null.
        unsafe {
            let entry = if list.is_null() {
                ptr::null()
            } else {
                *list.add(index)
            };
            (!entry.is_null()).then(|| CStr::from_ptr(entry).to_bytes())
        }
    })
}

impl Spank {
    pub fn register(self, opt: Opt, callback: OptionCallback) {
        let usage = options::usage(opt);
        let option = SpankOption {
            name: leak(opt.name()),
            arginfo: if usage.value.is_empty() {
                ptr::null()
            } else {
                leak(usage.value)
            },
            usage: leak(usage.help),
            has_arg: usage.takes as c_int,
            val: opt as c_int,
            callback,
        };
        // SAFETY: Slurm copies the struct, and its strings live for ever.
        unsafe { spank_option_register(self, &option) };
    }

    pub fn number(self, item: Item) -> Option<u32> {
        let mut value = 0u32;
        // SAFETY: every `Item` takes a pointer to one such integer.
        (unsafe { spank_get_item(self, item as c_int, &raw mut value) } == 0).then_some(value)
    }

    /// Converts a task's index on this node to its id in the step.
    pub fn global_id(self, local: u32) -> Option<u32> {
        let mut value = 0u32;
        // SAFETY: this item takes a `uint32_t` and a `uint32_t *`.
        let status =
            unsafe { spank_get_item(self, S_JOB_LOCAL_TO_GLOBAL_ID, local, &raw mut value) };
        (status == 0).then_some(value)
    }

    /// Returns the supplementary groups of the job's user.
    pub fn groups(self) -> Vec<u32> {
        let (mut list, mut count): (*const libc::gid_t, c_int) = (ptr::null(), 0);
        // SAFETY: this item takes a `gid_t **` and an `int *`, and yields an array of that length.
        unsafe {
            spank_get_item(
                self,
                S_JOB_SUPPLEMENTARY_GIDS,
                &raw mut list,
                &raw mut count,
            );
            if list.is_null() {
                Vec::new()
            } else {
                std::slice::from_raw_parts(list, count.max(0) as usize).to_vec()
            }
        }
    }

    /// Returns a variable of the job's environment. Unlike `spank_getenv`, it has no limit on
    /// length.
    pub fn getenv(self, name: &str) -> Option<Vec<u8>> {
        let mut list: *const *const c_char = ptr::null();
        // SAFETY: this item takes a `char ***`, and yields a null-ended array that nothing
        // changes before the value is copied.
        unsafe {
            spank_get_item(self, S_JOB_ENV, &raw mut list);
            strings(list).find_map(|entry| {
                Some(
                    entry
                        .strip_prefix(name.as_bytes())?
                        .strip_prefix(b"=")?
                        .to_vec(),
                )
            })
        }
    }

    pub fn unsetenv(self, name: &str) {
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: `name` is a C string that outlives the call.
        unsafe { spank_unsetenv(self, name.as_ptr()) };
    }

    fn raw_argv(self) -> (usize, *mut *const c_char) {
        let (mut count, mut list): (c_int, *mut *const c_char) = (0, ptr::null_mut());
        // SAFETY: this item takes an `int *` and a `char ***`.
        unsafe { spank_get_item(self, S_JOB_ARGV, &raw mut count, &raw mut list) };
        (usize::try_from(count).unwrap_or(0), list)
    }

    pub fn argv(self) -> Vec<Vec<u8>> {
        let (count, list) = self.raw_argv();
        // SAFETY: the first `count` entries are C strings, and no more are read.
        unsafe { strings(list) }
            .take(count)
            .map(<[u8]>::to_vec)
            .collect()
    }

    /// Makes the task run `program` with the original command as its arguments. Before Slurm 23.11,
    /// `program` replaces the command's first word instead. Call this only in `task_init`.
    pub fn put_in_front(self, program: CString) -> bool {
        let program = program.into_raw().cast_const();
        if let Some(prepend) = prepend() {
            // SAFETY: the array holds exactly the one C string that the count announces.
            return unsafe { prepend(self, 1, [program, ptr::null()].as_ptr()) } == 0;
        }
        let (count, list) = self.raw_argv();
        if count == 0 || list.is_null() {
            return false;
        }
        // SAFETY: the array has a first entry, and this forked process has its own copy.
        // Slurm 22.05 and 23.02 neither free nor resize an absolute argv[0] before the exec.
        unsafe { *list = program };
        true
    }
}

/// Looks up `spank_prepend_task_argv` at run time. Slurm has it only from 23.11 on, and a direct
/// reference would stop older releases from loading the plugin.
fn prepend() -> Option<Prepend> {
    // SAFETY: the symbol, where it exists, has this signature; null becomes `None`.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"spank_prepend_task_argv".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Prepend>>(symbol)
    }
}

pub fn can_prepend() -> bool {
    prepend().is_some()
}

pub fn plugin_path() -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain data, and its file name lives as long as this library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found =
            libc::dladdr(plugin_path as *const c_void, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

/// Sets or removes a variable of this process. Call this only in a client's first two hooks.
pub fn set_own_variable(name: &OsStr, value: Option<&OsStr>) {
    // SAFETY: Slurm's commands change their own environment at this stage too, and have
    // started no thread that reads it.
    unsafe {
        match value {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    }
}

/// Ends a forked task or a client without running Slurm's exit handlers.
pub fn end_task(status: c_int) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
