//! What slurm-nsys costs: see docs/cost.md. Tests assert counts, and `make bench` measures times.

mod benchmark;
mod processes;
mod shortcuts;

use crate::support::User;

/// Builds `./many`, which makes NVTX ranges as fast as it can.
pub fn build_many(user: &User) {
    user.write("many.c", include_str!("../../programs/many.c"));
    user.build("many");
}
