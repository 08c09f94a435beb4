//! Checks the release of CUDA.jl in the caller's Julia project.

use super::finding::{Check, Finding, State, Who};
use slurm_nsys_node::nsys::julia;
use std::path::PathBuf;

/// Returns the project that `JULIA_PROJECT` names, or else the project in the working directory.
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
    // The default environment may have nothing to do with the job, so a clash in it is only a
    // warning.
    let state = State::problem_if(chosen.is_some());
    let (manifest, release) = julia::cuda_of(&chosen.or_else(|| julia::project(&[]))?)?;
    Some(match julia::clash(&manifest, &release) {
        Some(notice) => Check::Julia.with_notice(state, Who::User, notice),
        None => Check::Julia.ok(julia::describe(&manifest, &release)),
    })
}
