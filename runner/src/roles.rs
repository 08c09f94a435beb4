//! Decides in which of its four roles the `task` executable was started.
//!
//! One static executable serves all four, because it may be the only file of ours in a container.

use crate::capture::relay;
use crate::context::Task;
use crate::nsys::julia_wrapper;
use crate::program::shim;
use crate::program::state::ProcessState;
use crate::task;
use slurm_nsys_node::control::RELAY_FLAG;
use slurm_nsys_protocol::text::say;
use std::ffi::OsString;

/// Returns the exit status. `name` is `argv[0]`.
pub fn main(name: OsString, arguments: Vec<OsString>) -> i32 {
    let state = ProcessState::capture_and_block_signals();
    // CUDA.jl has called what it takes for nsys.
    if let Some(status) = julia_wrapper::run(&name, &arguments, || state.restore()) {
        return status;
    }
    // The plugin has put us in front of the user's program.
    if let Some(task) = Task::inherit(&arguments, &state) {
        return task::run(task);
    }
    match &arguments[..] {
        // nsys has started us as the process to profile.
        [flag, socket] if flag == shim::FLAG => match shim::run(socket) {
            Ok(()) => 0,
            Err(error) => {
                say(&format!("the shim failed: {error}"));
                1
            }
        },
        // `slurm-nsys start` or `stop` has started us on this node.
        [flag, words @ ..] if flag == RELAY_FLAG => {
            state.restore();
            let words: Vec<&str> = words.iter().filter_map(|word| word.to_str()).collect();
            relay::run(&words).map_or(2, |()| 0)
        }
        _ => {
            say("this program is started by Slurm. Use: srun --nsys PROGRAM");
            2
        }
    }
}
