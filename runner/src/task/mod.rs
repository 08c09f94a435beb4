//! The runner, which Slurm starts in place of a profiled program, and the shim, which
//! nsys starts. One binary is both.

mod channel;
mod collect;
mod environment;
mod fuse;
mod job;
mod lease;
mod metrics;
mod perf;
mod profiler;
mod program;
mod record;
mod reports;
mod results;
mod runner;
mod scratch;
mod shim;
mod startup;
mod state;
mod supervisor;
mod watchdog;

use slurm_nsys_policy::text::say;
use std::ffi::OsString;

const SHIM_FLAG: &str = "--slurm-nsys-shim";

pub fn main(arguments: Vec<OsString>) -> i32 {
    let state = state::ProcessState::capture_and_block_signals();
    if let Some((handoff, descriptors)) = job::inherited() {
        return runner::run(job::Job::new(handoff, arguments, state, descriptors));
    }
    match &arguments[..] {
        [flag, fd] if flag == SHIM_FLAG => shim::run(fd).map_or_else(
            |error| {
                say(&format!("the shim failed: {error}"));
                1
            },
            |()| 0,
        ),
        _ => {
            say("this program is started by Slurm. Use: srun --nsys PROGRAM");
            2
        }
    }
}
