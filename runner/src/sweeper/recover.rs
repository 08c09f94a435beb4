//! Finishes the output of one killed runner.

use crate::nsys::leftovers;
use crate::nsys::scratch::{self, raw_captures};
use crate::output::directory::ReportDirectory;
use crate::output::pins::Pinned;
use crate::output::publish::publish;
use crate::output::rank::RankOutput;
use crate::output::raw_captures::add_advice;
use crate::output::recovery::{RecoveryRecord, run_of};
use crate::output::scratch_place::ScratchPlace;
use slurm_nsys_job::killed;
use slurm_nsys_job::manifest::{Exit, Outcome, Stage};
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_node::files::{changed, files_in, has_ending};
use slurm_nsys_node::nsys::report_file::REPORT;
use slurm_nsys_protocol::text::clean;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The names in each report directory. All nodes share that directory, so it is listed once, and
/// only after a kill.
pub type Listings = BTreeMap<OsString, Vec<String>>;

/// Writes into the rank's manifest that it was killed, and where its data is.
///
/// Returns the rank's output, unless its manifest is gone or belongs to another run.
pub fn note_the_kill(record: &RecoveryRecord, pinned: &Pinned) -> Option<RankOutput> {
    let mut output = RankOutput::resume(report_directory(record, pinned))?;
    output.scratch_place = match record.scratch_place {
        ScratchPlace::Job => ScratchPlace::Job,
        _ if scratch_detour(record, pinned).is_some() => ScratchPlace::Gone,
        _ => ScratchPlace::Node,
    };
    let manifest = &mut output.manifest;
    // The user may have moved the directory, and a later run may have taken its place.
    if record
        .run
        .as_ref()
        .is_some_and(|run| *run != run_of(manifest))
    {
        return None;
    }
    if manifest.outcome == Outcome::Running {
        manifest.exit.get_or_insert(Exit::Signal(libc::SIGKILL));
        let place = record
            .scratch
            .as_ref()
            .map(|scratch| match output.scratch_place {
                ScratchPlace::Gone => format!(
                    "Its data was in {}, which only the task could reach.",
                    scratch.display()
                ),
                ScratchPlace::Job => format!(
                    "Its data is in {}, which is lost when the job ends.",
                    scratch.display()
                ),
                _ => format!("Its data is in {}.", scratch.display()),
            });
        let cause = format!("the task on {} was killed.", manifest.node);
        // An earlier sweeper, which was killed itself, may have left this notice already.
        manifest.remove_notices(Code::RecoveryPending);
        manifest.add_notice(Notice::new(
            Code::RecoveryPending,
            cause,
            place.unwrap_or_default(),
        ));
        output.write_manifest();
    }
    Some(output)
}

/// Tells of a killed rank in the batch job's output, if srun has probably been killed too. Returns
/// `None` if this rank is not one to tell of.
pub fn announce(record: &RecoveryRecord, output: &RankOutput) -> Option<()> {
    let rank = &output.manifest;
    let is_due = rank.outcome == Outcome::Running && killed::ends_the_job(rank);
    let path = Path::new(record.job_output.as_ref().filter(|_| is_due)?);
    let is_users =
        |file: fs::Metadata| file.is_file() && file.uid() == nix::unistd::geteuid().as_raw();
    is_users(path.symlink_metadata().ok()?).then_some(())?;
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    let mut file = File::options()
        .append(true)
        .custom_flags(flags)
        .open(path)
        .ok()?;
    is_users(file.metadata().ok()?).then_some(())?;
    if output
        .directory
        .as_ref()?
        .claim_line(rank, "TaskKilled")
        .is_ok_and(|is_first| !is_first)
    {
        return Some(());
    }
    file.write_all(
        format!(
            "nsys: {}\n",
            clean(&killed::line(rank, &killed::notice(rank)), 1000)
        )
        .as_bytes(),
    )
    .ok()
}

/// Saves the rank's files, and removes its scratch directory unless that holds the only copy of
/// one.
pub fn sweep(
    record: &RecoveryRecord,
    mut output: Option<RankOutput>,
    pinned: &Pinned,
    listings: &mut Listings,
) {
    let scratch = scratch_detour(record, pinned).or_else(|| record.scratch.clone());
    let scratch = scratch.as_deref().filter(|path| scratch::is_ours(path));
    if let Some(output) = &mut output {
        tidy_report_directory(record, output, scratch.is_some(), listings);
    }
    let mut batches = scratch.map(scratch::unsaved).unwrap_or_default();
    batches.extend(
        scratch
            .map(remaining_files)
            .filter(|files| !files.is_empty()),
    );

    let all_saved = match output.filter(|output| output.manifest.outcome == Outcome::Running) {
        Some(mut output) => {
            let all_saved = save_batches(batches, record.renumber, &mut output);
            let lost_scratch = record.scratch.as_deref().filter(|_| scratch.is_none());
            finish_manifest(&mut output, lost_scratch);
            all_saved
        }
        None => batches.is_empty(),
    };
    leftovers::remove(&record.leftovers, scratch);
    if let Some(scratch) = scratch.filter(|_| all_saved) {
        let _ = fs::remove_dir_all(scratch);
    }
}

/// Removes unfinished copies, and lists the files that were saved but not yet listed.
fn tidy_report_directory(
    record: &RecoveryRecord,
    output: &mut RankOutput,
    has_scratch: bool,
    listings: &mut Listings,
) {
    let is_running = output.manifest.outcome == Outcome::Running;
    let was_killed = is_running || has_scratch;
    let Some(directory) = output.directory.as_ref().filter(|_| was_killed) else {
        return;
    };
    let names = listings.entry(record.directory.clone()).or_insert_with(|| {
        let entries = fs::read_dir(directory.path())
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    });
    directory.remove_copies(names);
    // A runner saves a file, lists it, and removes it from scratch. The kill can fall between any
    // two of these.
    if let Some(since) = record.since.filter(|_| is_running) {
        output.adopt(directory.saved_since(since, names));
    }
}

/// Returns whether all files were saved. A file that the runner had saved just before the kill is
/// skipped.
fn save_batches(mut batches: Vec<Vec<PathBuf>>, renumber: bool, output: &mut RankOutput) -> bool {
    if let (Some(directory), Some(name)) = (&output.directory, output.manifest.files.last()) {
        let last_saved = directory.path().join(name);
        for files in &mut batches {
            files.retain(|file| !has_same_content(file, &last_saved).unwrap_or(false));
        }
    }
    let mut all_saved = true;
    for files in batches {
        all_saved &= publish(files, output, renumber);
    }
    all_saved
}

fn finish_manifest(output: &mut RankOutput, lost_scratch: Option<&Path>) {
    output.manifest.remove_notices(Code::RecoveryPending);
    // pyxis deletes a container's root before the sweeper starts. A runner that was still starting
    // may not have made its scratch yet.
    if let Some(path) = lost_scratch.filter(|_| output.manifest.stage != Stage::Starting) {
        let cause = format!(
            "the scratch directory {} was gone, with any capture in it.",
            path.display()
        );
        output
            .manifest
            .add_notice(Notice::new(Code::ScratchLost, cause, ""));
    }
    output.set_final_outcome();
    let killed = killed::notice(&output.manifest);
    let killed = add_advice(killed, Code::TaskKilledWithRawCapture, output);
    output.manifest.add_notice(killed);
    output.write_manifest();
}

/// Returns the report directory, through its pin if its path does not lead there.
fn report_directory(record: &RecoveryRecord, pinned: &Pinned) -> ReportDirectory {
    let shown = Path::new(&record.directory);
    let path = pinned
        .detour(record.pinned_directory, shown)
        .unwrap_or(shown);
    ReportDirectory::at(path.into(), record.stem.clone())
        .shown_as(shown.into())
        .on_disk_only()
}

/// Returns the path of scratch through its pin, if its own path does not lead there.
fn scratch_detour(record: &RecoveryRecord, pinned: &Pinned) -> Option<PathBuf> {
    let scratch = record.scratch.as_ref()?;
    Some(
        pinned
            .detour(record.pinned_base, scratch.parent()?)?
            .join(scratch.file_name()?),
    )
}

/// Lists the results and the raw captures. A report that may have been in the making is renamed to
/// say so.
fn remaining_files(scratch: &Path) -> Vec<PathBuf> {
    let results = scratch.join(scratch::RESULTS);
    let oldest_raw = [scratch, &results]
        .into_iter()
        .flat_map(raw_captures)
        .filter_map(|raw| changed(&raw))
        .min();
    let newest = files_in(&results)
        .into_iter()
        .filter(|file| has_ending(file, REPORT))
        .max_by_key(|file| changed(file));
    if let Some(report) =
        newest.filter(|report| oldest_raw.is_some() && oldest_raw <= changed(report))
    {
        let _ = match report.metadata().map(|file| file.len()) {
            Ok(0) => fs::remove_file(&report),
            _ => fs::rename(&report, report.with_extension("nsys-rep.partial")),
        };
    }
    [files_in(&results), raw_captures(scratch)].concat()
}

fn has_same_content(one: &Path, other: &Path) -> io::Result<bool> {
    if one.metadata()?.len() != other.metadata()?.len() || !other.is_file() {
        return Ok(false);
    }
    let (mut one, mut other) = (BufReader::new(File::open(one)?), File::open(other)?);
    loop {
        let mut theirs = vec![0; one.fill_buf()?.len()];
        other.read_exact(&mut theirs)?;
        if theirs.is_empty() || one.buffer() != theirs {
            return Ok(theirs.is_empty());
        }
        one.consume(theirs.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use slurm_nsys_job::manifest::Manifest;

    fn record(reports: &ReportDirectory, scratch: &Path) -> RecoveryRecord {
        RecoveryRecord {
            directory: reports.shown.clone().into(),
            stem: reports.stem.clone(),
            scratch: Some(scratch.into()),
            leftovers: Vec::new(),
            renumber: true,
            run: Some(run_of(&Manifest::default())),
            since: reports.last_change("json"),
            pinned_directory: None,
            pinned_base: None,
            scratch_place: ScratchPlace::Node,
            job_output: None,
        }
    }

    fn note_and_sweep(record: &RecoveryRecord) {
        let pinned = Pinned::default();
        sweep(
            record,
            note_the_kill(record, &pinned),
            &pinned,
            &mut Listings::new(),
        );
    }

    /// Sweeps up after a runner that had listed these files, and had made those. Returns what is
    /// then listed, and there.
    fn swept(listed: &[&str], made: &[(&str, &str)]) -> (Vec<String>, Vec<String>) {
        // Not in memory, where the sweeper copies nothing.
        let top = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let (directory, scratch) = (top.path().join("out"), top.path().join("slurm-nsys-x"));
        let manifest = Manifest {
            files: listed.iter().map(|name| name.to_string()).collect(),
            ..Manifest::default()
        };
        let reports = ReportDirectory::claim(&directory, &manifest).unwrap();
        fs::write(directory.join(EARLIER), "of an earlier run").unwrap();
        // Longer than a tick of the kernel's clock.
        std::thread::sleep(std::time::Duration::from_millis(20));
        reports.write_manifest(&manifest).unwrap();
        let record = record(&reports, &scratch);
        fs::create_dir(&scratch).unwrap();
        for (path, text) in made
            .iter()
            .map(|(name, text)| (top.path().join(name), text))
        {
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, text))
                .unwrap();
        }
        // The first sweeper is killed after its note.
        std::thread::sleep(std::time::Duration::from_millis(20));
        note_the_kill(&record, &Pinned::default());
        note_and_sweep(&record);
        assert!(!scratch.exists());
        assert_eq!(reports.own_manifest().unwrap().warnings.len(), 1);
        fs::remove_file(directory.join(EARLIER)).unwrap();
        let names = files_in(&directory)
            .into_iter()
            .map(|file| file.file_name().unwrap().to_string_lossy().into());
        (reports.own_manifest().unwrap().files, names.collect())
    }

    const EARLIER: &str = "rank0000.7.nsys-rep";
    const SET_ASIDE: &str = "slurm-nsys-x/saving/000000/report.nsys-rep";

    #[test]
    fn half_a_copy_is_removed_and_another_ranks_is_not() {
        let made = [
            (SET_ASIDE, "whole"),
            ("out/.rank0000.aB3dE9", "who"),
            ("out/.rank0001.aB3dE9", "who"),
        ];
        assert_eq!(
            swept(&[], &made).1,
            [".rank0001.aB3dE9", "rank0000.json", "rank0000.nsys-rep"]
        );
        assert_eq!(
            swept(&[], &[("out/.rank0000.json.swp", "an editor's")]).1,
            [".rank0000.json.swp", "rank0000.json"]
        );
    }

    #[test]
    fn a_later_run_in_the_same_place_is_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let later = Manifest {
            job: 8,
            ..Manifest::default()
        };
        let (reports, copy) = (
            ReportDirectory::claim(directory.path(), &later).unwrap(),
            directory.path().join(".rank0000.aB3dE9"),
        );
        reports
            .write_manifest(&later)
            .and_then(|()| fs::write(&copy, "in the making"))
            .unwrap();
        let record = record(&reports, &directory.path().join("slurm-nsys-gone"));
        note_and_sweep(&record);
        assert_eq!(reports.own_manifest().unwrap().outcome, Outcome::Running);
        assert!(copy.exists());
    }

    #[test]
    fn a_scratch_directory_that_vanished_is_named_in_the_manifest() {
        let directory = tempfile::tempdir().unwrap();
        let reports = ReportDirectory::claim(directory.path(), &Manifest::default()).unwrap();
        reports.write_manifest(&Manifest::default()).unwrap();
        note_and_sweep(&record(&reports, &directory.path().join("slurm-nsys-x")));
        assert!(reports.own_manifest().unwrap().warnings[0].contains("slurm-nsys-x was gone"));
    }

    #[test]
    fn the_record_of_an_earlier_release_is_read() {
        let line = r#"{"folder":{"Unix":[47]},"stem":"rank0003","scratch":null,"strays":[],"renumber":false}"#;
        assert_eq!(
            serde_json::from_str::<RecoveryRecord>(line).unwrap().stem,
            "rank0003"
        );
    }

    #[test]
    fn a_link_in_the_place_of_scratch_is_not_followed() {
        let top = tempfile::tempdir().unwrap();
        let [directory, link] = ["slurm-nsys-a", "slurm-nsys-b"].map(|name| top.path().join(name));
        fs::create_dir(&directory)
            .and_then(|()| std::os::unix::fs::symlink(&directory, &link))
            .unwrap();
        assert_eq!(
            [directory, link].map(|path| scratch::is_ours(&path)),
            [true, false]
        );
    }

    #[test]
    fn a_file_that_was_saved_just_before_the_kill_is_listed_once() {
        assert_eq!(
            swept(
                &[],
                &[("out/rank0000.log", "an error"), ("out/rank0000.notes", "")]
            )
            .0,
            ["rank0000.log"]
        );
        for listed in [&[][..], &["rank0000.nsys-rep"]] {
            let (listed, there) = swept(
                listed,
                &[(SET_ASIDE, "whole"), ("out/rank0000.nsys-rep", "whole")],
            );
            assert_eq!(listed, ["rank0000.nsys-rep"]);
            assert_eq!(there, ["rank0000.json", "rank0000.nsys-rep"]);
        }
    }

    #[test]
    fn a_later_capture_of_the_same_size_is_saved_too() {
        let made = [(SET_ASIDE, "later"), ("out/rank0000.nsys-rep", "first")];
        assert_eq!(
            swept(&["rank0000.nsys-rep"], &made).0,
            ["rank0000.nsys-rep", "rank0000.2.nsys-rep"]
        );
    }
}
