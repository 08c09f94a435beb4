//! This machine as an unprivileged user sees it: its processes, its GPUs and its installs of nsys.
//!
//! The runner acts on this knowledge inside a job, and `slurm-nsys doctor` reports on it. Because
//! both call the same functions, the doctor predicts what a job will get, in the same words.
//!
//! | Module | Job |
//! |---|---|
//! | [`nsys`] | Finds an install, reads what it can do, and plans its command line. |
//! | [`gpu`] | Lists the GPUs through NVML, and tells which of them are the task's. |
//! | [`child`] | Runs a program that may hang. |
//! | [`control`] | Reaches the runners on this node. |
//! | [`lock`] | Lets one rank on this node do something in place of the others. |
//! | [`probe_cache`] | Lets one rank ask nsys or NVML for all ranks on the node. |
//! | [`slurm_conf`] | Reads Slurm's configuration files. |
//! | [`memory`] | Tells how much more memory a job may use. |
//! | [`leases`] | Reads the helper's lease state for `status` and `doctor`. |
//! | [`scratch`], [`files`], [`linked`], [`paths`], [`procfs`], [`sys`] | Small helpers for files and processes. |
//!
//! Neither the setuid helper nor the plugin links this crate.

pub mod child;
pub mod control;
pub mod files;
pub mod gpu;
pub mod leases;
pub mod linked;
pub mod lock;
pub mod memory;
pub mod nsys;
pub mod paths;
pub mod probe_cache;
pub mod procfs;
pub mod scratch;
pub mod slurm_conf;
pub mod sys;
