//! The `slurm-nsys` command, and the workload that its selftest profiles.
//!
//! This is everything that a person runs by hand. Only the workload runs inside a profiled task,
//! and nothing here is setuid. The exit status is 0 if all is well, 1 if a problem was found, and 2
//! after a usage error.
//!
//! [`commands::main`] parses the command line and calls one module for each subcommand. That module
//! owns the subcommand's arguments, its printing and its exit status. The work itself is done
//! elsewhere:
//!
//! - `list`, `summary`, `timeline`, `diff` and `convert` call the analysis crate, which knows nothing
//!   of the command line.
//! - `doctor` probes the node in parallel, turns the answers into findings, and prints those.
//! - `selftest` profiles the [`workload`] through Slurm, and compares the reports with what the
//!   workload is known to do.
//! - `start` and `stop` reach the runners of a job through a short Slurm step.
//! - `policy`, `status` and `restore` serve operators, and call the policy crate and the helper.
//!
//! To add a subcommand, give it a module in `commands/` and a variant of `Command` there. Unit
//! tests then fail until the man page and both shell completions list it.

// These macros panic on a full or closed output. The `stdout` module has what to use instead.
#![deny(clippy::print_stdout, clippy::print_stderr)]

pub mod commands;
mod doctor;
mod install_paths;
mod policy_check;
mod selftest;
mod stdout;
pub mod workload;
