//! `libnsys_perf.so` is preloaded into nsys, and never into the profiled program. It runs as the
//! user, and the helper does not trust it.
//!
//! Start with `interpose`, which replaces a few functions of libc. They do four things:
//!
//! - If the task has a perf broker, they show nsys the granted perf level and have the `broker`
//!   open its perf events.
//! - They close a race in the start of nsys's sampler thread.
//! - They note the `settings` files that nsys leaves in /tmp.
//! - They spare nsys the kernel's `symbols` when these have no addresses.
//!
//! The library also keeps nsys from running its `importer`, which the runner then runs itself.

mod broker;
mod importer;
mod interpose;
mod settings;
mod symbols;
mod sys;
