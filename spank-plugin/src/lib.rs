//! `spank_nsys.so` adds `--nsys` to srun, sbatch and salloc, and makes Slurm start the runner in
//! place of each profiled task.
//!
//! Slurm loads it into several processes. Start with `hooks`, which picks the module for each:
//!
//! - `client` runs as the user in srun, sbatch and salloc, and checks the options. In srun it
//!   also follows the step, for the sake of `--wait` and to explain a kill.
//! - `stepd` runs as root in slurmstepd. It records the step for the helper, and starts the
//!   sweeper.
//! - `task` runs as the user in each forked task. It calls `prepare`, and hands over to the
//!   runner.
//!
//! They share `options`, `paths`, `child` and `sys`, which wraps the SPANK interface.
//!
//! A hook that fails in slurmstepd can drain the node, so none ever does. A problem on a node is
//! reported by the task instead.

mod child;
mod client;
mod hooks;
mod options;
mod paths;
mod stepd;
mod sys;
mod task;
