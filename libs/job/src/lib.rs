//! Defines the plain data of one profiled job, which the plugin, the runner and the analysis share.
//!
//! It is used with the user's privilege, and the setuid helper does not link it. Root runs only
//! [`namespace`], in slurmstepd, and what `slurm-nsys doctor` needs.
//!
//! The modules follow a job from start to end:
//!
//! - [`request`] parses the user's options. Start with [`request::Request`].
//! - [`handoff`] carries a task's details from the plugin to `prepare` and the runner.
//! - [`namespace`] lets them notice that the task has entered a container.
//! - [`injection`] keeps nsys's variables out of the jobs that a profiled program starts.
//! - [`notice`] describes a problem and its fix to the user.
//! - [`manifest`] records how profiling went for one rank.
//! - [`killed`] explains a step that Slurm has killed.

#![forbid(unsafe_code)]

pub mod handoff;
pub mod injection;
pub mod killed;
pub mod manifest;
pub mod namespace;
pub mod notice;
pub mod request;
