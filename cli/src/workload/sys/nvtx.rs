//! Makes push/pop ranges through NVTX 3.
//!
//! NVTX has no library to call. Its headers compile a handshake into each program, which this
//! module repeats: the program loads the library that the profiler names in a variable, and that
//! library fills in a table of functions.

use super::{function, load};
use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// These numbers are those of `nvtxTypes.h`.
const CALLBACKS_TABLE: u32 = 1;
const VERSION_TABLE: u32 = 3;
const CORE_MODULE: c_int = 1;
const CORE2_MODULE: c_int = 5;
const RANGE_PUSH_A: usize = 9;
const RANGE_POP: usize = 11;
/// Each of the two modules has functions from 1 to 15.
const SLOTS: usize = 16;

type Slot = AtomicPtr<c_void>;
type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;

/// The profiler writes its functions here.
static CORE: [Slot; SLOTS] = [const { Slot::new(ptr::null_mut()) }; SLOTS];
static CORE2: [Slot; SLOTS] = [const { Slot::new(ptr::null_mut()) }; SLOTS];

#[repr(C)]
struct Callbacks {
    size: usize,
    module_table:
        extern "C" fn(c_int, Option<&mut *const *const Slot>, Option<&mut c_uint>) -> c_int,
}

#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_injection_version: extern "C" fn(u32),
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_version: u32) {}
    static CALLBACKS: Callbacks = Callbacks {
        size: size_of::<Callbacks>(),
        module_table,
    };
    static VERSION: VersionInfo = VersionInfo {
        size: size_of::<VersionInfo>(),
        version: 3,
        reserved: 0,
        set_injection_version: ignore,
    };
    match id {
        CALLBACKS_TABLE => (&raw const CALLBACKS).cast(),
        VERSION_TABLE => (&raw const VERSION).cast(),
        _ => ptr::null(),
    }
}

/// Gives a null-ended list of pointers to a module's slots. Returns 0 for a module that is not
/// offered.
extern "C" fn module_table(
    module: c_int,
    table: Option<&mut *const *const Slot>,
    size: Option<&mut c_uint>,
) -> c_int {
    let slots = match module {
        CORE_MODULE => &CORE,
        CORE2_MODULE => &CORE2,
        _ => return 0,
    };
    if let Some(table) = table {
        *table = slots
            .iter()
            .map(ptr::from_ref)
            .chain([ptr::null()])
            .collect::<Vec<_>>()
            .leak()
            .as_ptr();
    }
    if let Some(size) = size {
        *size = SLOTS as c_uint;
    }
    1
}

/// The profiler's NVTX functions. Without a profiler there are none, and ranges are not recorded.
pub struct Nvtx {
    push: Option<unsafe extern "C" fn(*const c_char) -> c_int>,
    pop: Option<unsafe extern "C" fn() -> c_int>,
}

impl Nvtx {
    pub fn connect() -> Nvtx {
        let library = std::env::var_os("NVTX_INJECTION64_PATH").and_then(|path| load(path).ok());
        // SAFETY: the types are those of nvtxTypes.h. A slot is null, or holds the function of its
        // number.
        unsafe {
            if let Some(Ok(initialize)) =
                library.map(|library| function::<Initialize>(library, "InitializeInjectionNvtx2"))
            {
                initialize(export_table);
            }
            let [push, pop] =
                [RANGE_PUSH_A, RANGE_POP].map(|slot| CORE[slot].load(Ordering::Acquire));
            #[allow(clippy::missing_transmute_annotations)]
            Nvtx {
                push: std::mem::transmute(push),
                pop: std::mem::transmute(pop),
            }
        }
    }

    pub fn range(&self, name: &str, work: impl FnOnce()) {
        let (Some(push), Some(pop)) = (self.push, self.pop) else {
            return work();
        };
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the name is a C string that outlives the call.
        unsafe { push(name.as_ptr()) };
        work();
        // SAFETY: it takes no argument.
        unsafe { pop() };
    }
}
