//! `libnsys_guard.so` is preloaded into the profiled program, just ahead of nsys's libraries. It
//! keeps the two out of each other's way, in every process of the task.
//!
//! Start with `library`, which has a process's life from top to bottom. The guard does these things:
//!
//! - It starts a program again without nsys if the two would [`clash`].
//! - It puts nsys's variables back into an [`environment`] that a program has replaced.
//! - It keeps the program from closing nsys's descriptors.
//! - It lets the program load a `libgcc_s` of its own.
//! - It keeps NVTX from starting in a forked child, which crashes some releases of nsys.
//!
//! The runner links this crate too, to write the [`settings`] and to read the guard's notes.
//!
//! The guard runs before libc is initialised, and between `vfork` and `exec`. So it has no standard
//! library, allocates nothing, and takes no lock. If anything is amiss, it passes the call on
//! unchanged.

#![cfg_attr(not(test), no_std)]

pub mod clash;
pub mod environment;
#[cfg(feature = "library")]
mod library;
pub mod settings;
