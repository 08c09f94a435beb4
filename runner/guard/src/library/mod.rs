//! The life of one traced process, and the functions of libc that the guard replaces.
#![allow(unsafe_code)]

mod descriptors;
mod exec;
mod libgcc;
mod namespaces;
mod nvtx;
mod scratch;
mod sys;

use crate::clash::Clash;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicPtr, Ordering};
use sys::{Next, Strings};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, Strings, Strings) = before_all_libraries;

// The linker fills this word with the address of a function that every sanitizer's allocator has,
// or with zero. Rust has no weak symbols of its own.
core::arch::global_asm!(
    ".weak __sanitizer_get_heap_size",
    ".pushsection .data.rel.ro.guard, \"aw\"",
    ".balign 8",
    ".globl guard_sanitizer",
    ".hidden guard_sanitizer",
    "guard_sanitizer: .quad __sanitizer_get_heap_size",
    ".popsection",
);

unsafe extern "C" {
    safe static guard_sanitizer: usize;
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The dynamic loader calls this before it starts libc, a sanitizer or nsys. Before glibc 2.34,
/// libpthread takes that place, and this runs after nsys has started.
extern "C" fn before_all_libraries(_: c_int, arguments: Strings, environment: Strings) {
    // C promises a program that errno starts at 0.
    sys::keeping_errno(|| {
        if scratch::open(environment).is_some() {
            descriptors::note_inherited();
            avoid_clash(arguments, environment);
        }
    });
}

fn avoid_clash(arguments: Strings, environment: Strings) {
    let mut buffer = [0; 4096];
    let Some((path, name)) = sys::own_program(&mut buffer) else {
        return;
    };
    let clash =
        Clash::of(name, sys::soft_limit).or((guard_sanitizer != 0).then_some(Clash::Sanitizer));
    // If the loader was run by hand, it has taken its own arguments out of the list.
    if let Some(clash) = clash.filter(|_| !name.starts_with(b"ld-")) {
        scratch::note(clash.letter(), name);
        exec::again_without_nsys(path, arguments, environment);
    }
}

type Pointer = *mut c_void;
/// The dynamic loader's function that runs the destructors of all libraries.
static FINISH_LIBRARIES: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());

/// A program calls this when all libraries have started, nsys's among them.
///
/// # Safety
/// The arguments must be valid for libc's function.
#[unsafe(no_mangle)]
unsafe extern "C" fn __libc_start_main(
    main: Pointer,
    count: c_int,
    arguments: Pointer,
    init: Pointer,
    fini: Pointer,
    mut finish_libraries: Pointer,
    stack_end: Pointer,
) -> c_int {
    type Start =
        unsafe extern "C" fn(Pointer, c_int, Pointer, Pointer, Pointer, Pointer, Pointer) -> c_int;
    static NEXT: Next<Start> = Next::named(c"__libc_start_main");
    exec::look_up();
    if let Some(settings) = scratch::settings() {
        libgcc::hide_if_only_nsys_needs_it(settings);
        nvtx::stand_in(settings);
        if sys::keeping_errno(|| descriptors::protect_new(settings)) && !finish_libraries.is_null()
        {
            FINISH_LIBRARIES.store(finish_libraries, Ordering::Relaxed);
            finish_libraries = finish_libraries_unless_nsys_would_hang as Pointer;
            // SAFETY: the handler takes no argument. libc runs it right after the destructors.
            unsafe { on_exit(exit_if_nsys_would_hang, core::ptr::null_mut()) };
        }
    }
    // SAFETY: the arguments are the caller's, or stand in for them.
    NEXT.call(127, |next| unsafe {
        next(
            main,
            count,
            arguments,
            init,
            fini,
            finish_libraries,
            stack_end,
        )
    })
}

extern "C" fn finish_libraries_unless_nsys_would_hang() {
    if !descriptors::are_lost() {
        // SAFETY: this is the function that libc would have called here.
        unsafe {
            core::mem::transmute::<Pointer, extern "C" fn()>(
                FINISH_LIBRARIES.load(Ordering::Relaxed),
            )()
        };
    }
}

/// At exit, nsys wakes its threads through a descriptor, and then waits for them for ever.
extern "C" fn exit_if_nsys_would_hang(status: c_int, _: Pointer) {
    if descriptors::are_lost() {
        scratch::note_about_program(Clash::Descriptors);
        // SAFETY: a null stream stands for all streams, and `_exit` has no preconditions.
        unsafe {
            libc::fflush(core::ptr::null_mut());
            libc::_exit(status);
        }
    }
}

#[cfg(all(panic = "abort", not(test)))]
#[panic_handler]
fn abort(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}
