//! The `task` program, which is the runner and its shim. See the `roles` module.

// Rust's usual start-up ignores SIGPIPE and reopens closed descriptors. The program
// would inherit both.
#![no_main]

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    let mut arguments = std::env::args_os();
    slurm_nsys_runner::roles::main(arguments.next().unwrap_or_default(), arguments.collect())
}
