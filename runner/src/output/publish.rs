//! Moves nsys's result files to the report directory, under names that say their rank and capture.

use super::rank::RankOutput;
use slurm_nsys_node::nsys::report_file::{RAW, RESULT_NAME};
use std::fs;
use std::path::{Path, PathBuf};

/// Saves the files, and removes them from scratch. Returns whether all of them were saved.
///
/// With `renumber`, each capture but the first gets the next number. Without it, the files keep the
/// numbers that nsys gave them for the user's own `--capture-range`.
pub fn publish(mut files: Vec<PathBuf>, output: &mut RankOutput, renumber: bool) -> bool {
    // The raw captures that nsys has not named are the latest, and keep their order.
    files.sort_by_cached_key(|file| match split_name(file).0 {
        stem if stem.starts_with(RESULT_NAME) => (stem.len(), stem),
        _ => (usize::MAX, String::new()),
    });
    let (mut latest, mut all_saved) = (None, true);
    for file in &files {
        let (stem, ending) = split_name(file);
        output.captures += u32::from(latest.replace(stem.clone()).as_ref() != Some(&stem));
        let number = match stem
            .strip_prefix(RESULT_NAME)
            .map(|rest| rest.trim_start_matches(['.', '_']))
        {
            _ if renumber && output.captures > 1 => format!("{}.", output.captures),
            Some(own) if !renumber && !own.is_empty() => format!("{own}."),
            None if !output.paths(RAW).is_empty() => format!("{}.", output.captures),
            _ => String::new(),
        };
        // `report.json` from --export=json must not collide with the manifest.
        let ending = if ending == "json" {
            "export.json"
        } else {
            &ending
        };
        match output.publish(file, &format!("{number}{ending}")) {
            Some(_) => {
                // The manifest lists the copy before the original goes, so that a kill loses track
                // of nothing.
                output.write_manifest();
                let _ = fs::remove_file(file);
            }
            None => all_saved = false,
        }
    }
    all_saved
}

/// Splits a result's name into the part that names its capture, and its ending.
fn split_name(file: &Path) -> (String, String) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let ending = name
        .strip_prefix(RESULT_NAME)
        .or_else(|| name.rsplit('.').next())
        .unwrap_or_default();
    let ending = ending.trim_start_matches(|c: char| c.is_ascii_digit() || "._".contains(c));
    (
        name[..name.len() - ending.len()]
            .trim_end_matches(['.', '_'])
            .into(),
        ending.into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_splits_into_its_capture_and_its_ending() {
        let cases = [
            ("report.nsys-rep", "report", "nsys-rep"),
            ("report.12.sqlite", "report.12", "sqlite"),
            ("report_nvtx_sum.csv", "report", "nvtx_sum.csv"),
            ("nsys-report-1a2b.qdstrm", "nsys-report-1a2b", "qdstrm"),
        ];
        for (name, stem, ending) in cases {
            assert_eq!(split_name(name.as_ref()), (stem.into(), ending.into()));
        }
    }
}
