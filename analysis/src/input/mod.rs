//! Turns the paths on a command line into ranks, each with its manifest and its captures.

mod absent;
mod directories;
mod ranks;
mod types;

pub use types::{Absent, Capture, Inputs, Missing, RankInput, State};

use crate::text::{file_name, shown};
use anyhow::{Result, ensure};
use slurm_nsys_job::manifest::{Manifest, ending};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Finds the ranks that the paths name. It reads manifests, but no more than the ends of reports.
pub fn find(paths: &[PathBuf]) -> Result<Inputs> {
    let directories = directories::group(paths)?;
    let mut inputs = Inputs {
        title: title(paths),
        ranks: Vec::new(),
        absent: Vec::new(),
    };
    let mut run = 0;
    for directory in &directories {
        let (mut ranks, path) = (ranks::find_in(directory), &directory.path);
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

/// Names the step of a rank, such as `123.0`, or `123.0r1` after the job was requeued.
fn step_of(input: &RankInput) -> Option<String> {
    let Manifest {
        job, step, restart, ..
    } = input.manifest.as_ref()?;
    Some(if *restart == 0 {
        format!("{job}.{step}")
    } else {
        format!("{job}.{step}r{restart}")
    })
}

/// Suggests what to name in place of a directory that holds no reports.
fn hint(directory: &Path) -> String {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let newest = entries
        .map(|entry| entry.path())
        .filter(|path| path.is_dir() && file_name(path).starts_with("nsys-"))
        .max_by_key(|path| ranks::natural_key(&file_name(path)));
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let has_ncu_reports = entries
        .map(|entry| ending(&entry.path()))
        .any(|ending| ending.starts_with("ncu-rep"));
    match newest {
        None if has_ncu_reports => "Its .ncu-rep files are reports of Nsight Compute: open them \
                                    with 'ncu --import'."
            .into(),
        Some(newest) => format!("Name a step's folder, such as {}.", shown(&newest)),
        None => "Name the folder from the job's line 'nsys: reports go to'.".into(),
    }
}

fn title(paths: &[PathBuf]) -> String {
    match paths {
        [] => String::new(),
        [only] => shown(only),
        [first, others @ ..] => format!("{} and {} more", shown(first), others.len()),
    }
}
