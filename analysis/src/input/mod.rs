//! Turns the paths on a command line into ranks, each with its manifest and its captures.

mod absent;
mod directories;
mod ranks;
mod run;
mod types;

pub(crate) use directories::CAPTURE_EXTENSIONS;
pub(crate) use ranks::natural_key;
pub use run::{Run, step_name};
pub use types::{Absent, Capture, Choice, Inputs, Missing, RankInput, State};

use crate::text::shown;
use anyhow::{Result, ensure};
use slurm_nsys_job::manifest::ending;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Finds the ranks that the paths name. It reads manifests, but no more than the ends of reports.
pub fn find(paths: &[PathBuf]) -> Result<Inputs> {
    find_chosen(&Vec::from_iter(paths.iter().map(Choice::all_of)))
}

/// Does the same for paths of which the user may want only one step.
pub fn find_chosen(choices: &[Choice]) -> Result<Inputs> {
    let paths = &Vec::from_iter(choices.iter().map(|choice| choice.path.clone()));
    let directories = directories::group(paths)?;
    let mut inputs = Inputs {
        title: title(paths),
        ranks: Vec::new(),
        absent: Vec::new(),
    };
    let mut run = 0;
    for directory in &directories {
        let (mut ranks, path) = (ranks::find_in(directory), &directory.path);
        let of_here = Vec::from_iter(directory.named_by.iter().map(|index| &choices[*index].step));
        if of_here.iter().all(|step| step.is_some()) {
            ranks.retain(|rank| of_here.contains(&&step_of(rank)));
        }
        ensure!(
            !ranks.is_empty(),
            "{} holds no .nsys-rep, .qdstrm or .sqlite file, and no manifest. {}",
            shown(path),
            hint(path)
        );
        // A label names the directory and the step only where the rank alone would be ambiguous.
        let place = if directories.len() > 1 {
            shown(&path.join(""))
        } else {
            String::new()
        };
        let has_several_steps = BTreeSet::from_iter(ranks.iter().filter_map(step_of)).len() > 1;
        for step in ranks.chunk_by_mut(|a, b| step_of(a) == step_of(b)) {
            let prefix = match step_of(&step[0]) {
                Some(step) if has_several_steps => format!("{place}{step}/"),
                _ => place.clone(),
            };
            run += 1;
            for input in step.iter_mut() {
                (input.run, input.is_named_whole) = (run, directory.is_whole);
                input.label = match &input.manifest {
                    Some(manifest) => format!("{prefix}{}", manifest.rank),
                    None => format!("{prefix}{}", input.label),
                };
            }
            if directory.is_whole {
                let manifests = step.iter().filter_map(|input| input.manifest.as_ref());
                let by_rank = manifests.map(|own| (own.rank, own)).collect();
                inputs.absent.extend(absent::of_step(&by_rank, &prefix));
            }
        }
        inputs.ranks.extend(ranks);
    }
    Ok(inputs)
}

fn step_of(input: &RankInput) -> Option<String> {
    input.manifest.as_ref().map(step_name)
}

/// Suggests what to name in place of a directory that holds no reports.
fn hint(directory: &Path) -> &'static str {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let has_ncu_reports = entries
        .map(|entry| ending(&entry.path()))
        .any(|ending| ending.starts_with("ncu-rep"));
    match has_ncu_reports {
        true => "Its .ncu-rep files are reports of Nsight Compute: open them with 'ncu --import'.",
        false => "Name the folder from the job's line 'nsys: reports go to'.",
    }
}

fn title(paths: &[PathBuf]) -> String {
    match paths {
        [] => String::new(),
        [only] => shown(only),
        [first, others @ ..] => format!("{} and {} more", shown(first), others.len()),
    }
}
