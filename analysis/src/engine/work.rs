//! The interface between the engine and the analyses.

use crate::options::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;
use slurm_nsys_job::manifest::Manifest;
use std::path::Path;

/// What is to be done with one capture. It may be sent to another node, and its output back.
pub trait Work: Serialize + DeserializeOwned + Sync {
    /// Tells a task of a step which type of work it has been given.
    const NAME: &'static str;
    /// Says what is going on, as in `Reading reports`.
    const TITLE: &'static str;
    /// Outputs stay in the shared directory after the command has succeeded, for later commands.
    const IS_KEPT: bool = false;

    /// What all work of one process shares.
    type Tools: Sync;
    type Output: Serialize + DeserializeOwned + Send;

    fn tools(options: &Options, manifests: &[Manifest]) -> anyhow::Result<Self::Tools>;

    /// Lists the files that the output depends on. Messages name the first.
    fn files(&self) -> Vec<&Path>;

    /// Names all else that the output depends on.
    fn settings(&self) -> String;

    /// Guesses how many seconds the work takes.
    fn seconds(&self, tools: &Self::Tools) -> f64;

    /// Does the work. What is too large for the output may be written to the new file `bulk`. An
    /// error is a message that is meant to follow the first file's name.
    fn run(&self, tools: &Self::Tools, bulk: &Path) -> Result<Self::Output, String>;

    /// Tells whether an output that an earlier command has left, with its `bulk`, is still good.
    fn can_reuse(&self, output: &Self::Output, bulk: &Path) -> bool;
}
