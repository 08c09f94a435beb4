//! Tells whether a step is profiled. slurmstepd and each of its tasks must come to the same answer.

use crate::sys::{Item, Spank};
use slurm_nsys_protocol::options::{Opt, RawOptions};
use slurm_nsys_protocol::step::StepId;

/// Returns the step's id and options, or `None` if it runs no command of the user's or has none of
/// our options.
pub fn options_of_step(spank: Spank, mut options: RawOptions) -> Option<(StepId, RawOptions)> {
    let step = StepId(spank.number(Item::StepId)?);
    if step == StepId::BATCH {
        add_inherited(spank, &mut options);
    }
    ((step == StepId::BATCH || step.is_numbered()) && !options.is_empty())
        .then_some((step, options))
}

/// Returns whether the step itself is profiled. A batch script is only with `--nsys-batch`.
pub fn is_profiled(step: StepId, options: &RawOptions) -> bool {
    !options.is_off() && (step != StepId::BATCH || options.has(Opt::Batch))
}

/// Adds the options from the job's environment. With `sbatch --export`, some Slurm releases give
/// the batch step its options only in that form.
fn add_inherited(spank: Spank, options: &mut RawOptions) {
    for opt in Opt::ALL {
        if let Some(value) = spank
            .getenv(&opt.inherited_variable())
            .filter(|_| !options.has(opt))
        {
            options.set(opt, &value);
        }
    }
}
