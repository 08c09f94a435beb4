//! Runs the user's program exactly once, in the state that Slurm gave the task.
//!
//! A profiler starts the [`shim`] in place of the program. Over a [`channel`], the runner sends the
//! shim the [`command`], its [`environment`], its descriptors and its [`state`], and the shim forks
//! it. From then on the [`supervisor`] forwards signals and waits for the program's end. Nothing
//! here runs nsys or knows its flags.

pub mod channel;
pub mod command;
pub mod descriptors;
mod disposition;
pub mod environment;
pub mod forward;
pub mod shim;
pub mod state;
pub mod supervisor;
