//! Moves nsys's result files to the report directory, under names that say their rank and capture.

use super::rank::RankOutput;
use slurm_nsys_node::files::has_ending;
use slurm_nsys_node::nsys::report_file::{RAW, REPORT, RESULT_NAME, is_cut_short};
use std::fs;
use std::path::{Path, PathBuf};

/// Saves the files, and removes them from scratch. Returns whether all of them were saved.
pub fn publish(files: Vec<PathBuf>, output: &mut RankOutput, renumber: bool) -> bool {
    let mut all_saved = true;
    for (file, ending, captures) in plan_names(files, output, renumber) {
        output.captures = captures;
        match output.publish(&file, &ending) {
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

/// Returns each file in the order of the captures, with what is to follow the rank's stem in its
/// name, and with the number of the rank's captures up to this file.
///
/// With `renumber`, each capture but the first gets the next number. Without it, the files keep the
/// numbers that nsys gave them for the user's own `--capture-range`.
pub fn plan_names(
    mut files: Vec<PathBuf>,
    output: &RankOutput,
    renumber: bool,
) -> Vec<(PathBuf, String, u32)> {
    // The raw captures that nsys has not named are the latest, and keep their order.
    files.sort_by_cached_key(|file| match split_name(file).0 {
        stem if stem.starts_with(RESULT_NAME) => (stem.len(), stem),
        _ => (usize::MAX, String::new()),
    });
    let (mut captures, mut has_raw) = (output.captures, !output.paths(RAW).is_empty());
    let (mut latest, mut is_half_converted) = (None, false);
    let plan = |file: PathBuf| {
        let (stem, ending) = split_name(&file);
        let own_number = stem
            .strip_prefix(RESULT_NAME)
            .map(|rest| rest.trim_start_matches(['.', '_']));
        // An unfinished report belongs to the oldest raw capture.
        let is_same_capture =
            latest.as_ref() == Some(&stem) || is_half_converted && own_number.is_none();
        captures += u32::from(!is_same_capture);
        let number = match own_number {
            _ if renumber && captures > 1 => format!("{captures}."),
            Some(own) if !renumber && !own.is_empty() => format!("{own}."),
            None if has_raw => format!("{captures}."),
            _ => String::new(),
        };
        has_raw |= has_ending(&file, RAW);
        is_half_converted =
            ending.ends_with("partial") || has_ending(&file, REPORT) && is_cut_short(&file);
        latest = Some(stem);
        // `report.json` from --export=json must not collide with the manifest.
        let ending = if ending == "json" {
            "export.json"
        } else {
            &ending
        };
        (file, format!("{number}{ending}"), captures)
    };
    files.into_iter().map(plan).collect()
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
    fn a_raw_capture_has_the_number_of_its_unfinished_report() {
        let files = [
            "nsys-report-b.qdstrm",
            "nsys-report-a.qdstrm",
            "report.2.nsys-rep.partial",
            "report.1.nsys-rep",
        ];
        let names = plan_names(
            files.map(PathBuf::from).into(),
            &RankOutput::default(),
            true,
        );
        let endings: Vec<_> = names.into_iter().map(|(_, ending, _)| ending).collect();
        assert_eq!(
            endings,
            ["nsys-rep", "2.nsys-rep.partial", "2.qdstrm", "3.qdstrm"]
        );
    }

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
