//! The release of CUDA.jl in the Julia project at hand.

use super::finding::{Check, Finding, State, Who};
use slurm_nsys_node::nsys::julia;
use std::path::PathBuf;

/// The project that `JULIA_PROJECT` names, or else that of the working directory.
pub fn chosen_project() -> Option<PathBuf> {
    let is_named = std::env::var_os("JULIA_PROJECT").is_some_and(|name| !name.is_empty());
    if is_named {
        julia::project(&[])
    } else {
        julia::project(&["--project".into()])
    }
}

pub fn check() -> Option<Finding> {
    let chosen = chosen_project();
    // The default environment may have nothing to do with the job.
    let state = State::problem_if(chosen.is_some());
    let (manifest, release) = julia::cuda_of(&chosen.or_else(|| julia::project(&[]))?)?;
    Some(match julia::clash(&manifest, &release) {
        Some(diagnosis) => Check::Julia.diagnosed(state, Who::User, diagnosis),
        None => Check::Julia.ok(julia::describe(&manifest, &release)),
    })
}
