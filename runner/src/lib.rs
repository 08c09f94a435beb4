//! The programs of slurm-nsys that run inside a job, as the job's user.
//!
//! This crate builds three programs:
//!
//! - `task` is the **runner**, which Slurm starts in place of a profiled program. It starts nsys,
//!   lets the program run as if nsys were not there, saves the reports, and ends as the program
//!   did. The same executable has three smaller roles, which [`roles::main`] tells apart.
//! - [`prepare`] runs just before the runner. It finds the task's GPUs and calls the setuid helper.
//! - [`sweeper`] runs after a step whose runners were killed, and saves what they left.
//!
//! Start reading at `task.rs`, which has the life of one task from top to bottom. It uses the
//! modules below, and each of them uses only those that are listed after it.
//!
//! | Module | Job |
//! |---|---|
//! | `capture` | Decides when collection starts and stops, and when nsys has hung. |
//! | `nsys` | Chooses nsys's flags, runs its commands, and explains its failures. |
//! | `context` | Defines `Task`, which holds what the runner inherits from Slurm and the plugin. |
//! | `output` | Writes the report directory and the manifest, and prints notices. |
//! | `program` | Runs the user's program exactly once, in an unchanged state. It knows no profiler. |
//! | `event`, `lease`, `watchdog`, `sys` | Small pieces that several of the others share. |

mod capture;
mod context;
mod event;
mod lease;
mod leases_only;
mod nsys;
mod output;
pub mod prepare;
mod program;
pub mod roles;
pub mod sweeper;
mod sys;
mod task;
mod watchdog;
