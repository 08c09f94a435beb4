//! The runner, which Slurm starts in place of a profiled program, and the shim, which
//! nsys starts. One binary is both, and also the relay and CUDA.jl's stand-in for nsys.

mod apptainer;
mod channel;
mod collect;
pub mod environment;
mod fuse;
mod image;
mod injected;
mod job;
mod lease;
mod limit;
mod listener;
mod metrics;
mod perf;
mod pins;
mod preload;
mod profiler;
mod program;
mod record;
mod relay;
mod reports;
mod results;
mod room;
mod runner;
pub mod scratch;
mod shim;
mod stand_in;
mod startup;
mod state;
mod strays;
mod supervisor;
pub mod sweeper;
mod trouble;
mod waiter;
mod watchdog;

use slurm_nsys_node::control::RELAY_FLAG;
use slurm_nsys_protocol::text::say;
use std::ffi::OsString;

const SHIM_FLAG: &str = "--slurm-nsys-shim";

pub fn main(name: OsString, arguments: Vec<OsString>) -> i32 {
    let state = state::ProcessState::capture_and_block_signals();
    if let Some(status) = stand_in::run(&name, &arguments, || state.restore()) {
        return status;
    }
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
        [flag, words @ ..] if flag == RELAY_FLAG => {
            state.restore();
            relay::run(
                &words
                    .iter()
                    .filter_map(|word| word.to_str())
                    .collect::<Vec<_>>(),
            )
            .map_or(2, |()| 0)
        }
        _ => {
            say("this program is started by Slurm. Use: srun --nsys PROGRAM");
            2
        }
    }
}
