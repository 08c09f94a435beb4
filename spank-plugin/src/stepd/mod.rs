//! The plugin inside slurmstepd, where it runs as root.
//!
//! This code stores the user's options and passes descriptors along, but opens no path of the
//! user's. It ignores its own failures: what is missing afterwards is reported by the task or the
//! helper.

mod record;
pub mod shared;
pub mod step;
mod sweep;
pub mod view;

pub use sweep::task_ended;

use crate::sys::Spank;
use slurm_nsys_protocol::options::RawOptions;

/// Sets up a profiled step before slurmstepd forks its tasks. For any other step it does nothing.
pub fn begin_step(spank: Spank, given: RawOptions) {
    if let Some((step, options)) = step::options_of_step(spank, given)
        && step::is_profiled(step, &options)
    {
        record::write(spank, step, options);
        shared::create();
        view::remember();
    }
}

/// Cleans up once all of the step's processes are gone.
pub fn end_step(spank: Spank) {
    record::remove();
    sweep::run(spank);
}
