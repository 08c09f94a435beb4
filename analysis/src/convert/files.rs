//! Finds the raw captures to convert, and names the files that are made of them.

use crate::input::{Choice, step_name};
use crate::text::shown_in_full;
use anyhow::{Context, Result, ensure};
use slurm_nsys_job::manifest;
use slurm_nsys_node::nsys::report_file;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub fn report_of(raw: &Path) -> PathBuf {
    raw.with_extension("nsys-rep")
}

/// Returns the name for a report that is not known to be whole.
pub fn partial_of(raw: &Path) -> PathBuf {
    raw.with_extension("nsys-rep.partial")
}

/// Returns the raw captures that the user has chosen, each once.
pub fn find_raw_captures(choices: &[Choice]) -> Result<Vec<PathBuf>> {
    let is_raw = |file: &PathBuf| {
        file.extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("qdstrm"))
    };
    let mut found = BTreeMap::new();
    for Choice { path, step } in choices {
        let cannot = || format!("cannot read {}", shown_in_full(path));
        let files: Vec<PathBuf> = match fs::metadata(path).with_context(cannot)?.is_dir() {
            true => fs::read_dir(path)
                .with_context(cannot)?
                .flatten()
                .map(|entry| entry.path())
                .collect(),
            false => vec![path.clone()],
        };
        // `convert DIR/*` also names the other files of a step, and a second run finds only those.
        let is_of_a_step = |file: &PathBuf| {
            report_file::is_whole_report(file) || manifest::of_file(file).is_some()
        };
        ensure!(
            files.iter().any(|file| is_raw(file) || is_of_a_step(file)),
            "found no raw capture in {}. Name .qdstrm files, or the folder from the job's line \
             'nsys: reports go to'.",
            shown_in_full(path)
        );
        found.extend(
            files
                .into_iter()
                .filter(is_raw)
                .filter(|raw| {
                    let own = || Some(step_name(&manifest::of_file(raw)?.1));
                    step.is_none() || own() == *step
                })
                .map(|file| (file.canonicalize().unwrap_or(file.clone()), file)),
        );
    }
    Ok(found.into_values().collect())
}
