//! Tidies up after runners that were killed. The plugin starts it once a step has ended, with the
//! runners' trails on stdin and their pinned directories on stdout, and kills it when its time is
//! up.

use super::pins::{DirectoryId, Pinned, Pins};
use super::profiler::Profiler;
use super::record::{Record, ScratchPlace};
use super::reports::Reports;
use super::scratch::{self, raw_captures};
use super::trouble::about_raw_captures;
use super::{results, strays};
use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid, setuid};
use serde::{Deserialize, Serialize};
use slurm_nsys_job::manifest::{Exit, Manifest, Outcome};
use slurm_nsys_node::files::{changed, files_in, has_ending};
use slurm_nsys_node::nsys::report_file::REPORT;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

const MAX_TRAILS: u64 = 16 << 20;
const MAX_RANKS: usize = 1024;
const MAX_MEMORY: u64 = 256 << 20;

/// Where one runner works. A later trail of the same rank replaces an earlier one.
#[derive(Serialize, Deserialize)]
pub struct Trail {
    folder: OsString,
    stem: String,
    scratch: Option<PathBuf>,
    strays: Vec<PathBuf>,
    renumber: bool,
    /// The sweeper may be of a later release than the runner, whose trail then lacks these.
    run: Option<Run>,
    /// A time before the first result, by the folder's clock.
    since: Option<(i64, i64)>,
    /// The report directory and the parent of scratch, if the runner has pinned them.
    pinned_folder: Option<DirectoryId>,
    pinned_base: Option<DirectoryId>,
}

/// Where a runner leaves its trails.
pub struct Trails {
    pub file: File,
    /// Present if the sweeper may not find the runner's directories by their paths.
    pub pins: Option<Pins>,
}

/// The job, the step and the restart.
type Run = (u32, String, u32);

fn run_of(manifest: &Manifest) -> Run {
    (manifest.job, manifest.step.clone(), manifest.restart)
}

impl Trail {
    pub fn leave(
        trails: Option<&Trails>,
        record: &Record,
        profiler: Option<&Profiler>,
        renumber: bool,
    ) {
        let (Some(trails), Some(reports)) = (trails, &record.reports) else {
            return;
        };
        let pin = |directory: &Path| trails.pins.as_ref()?.pin(directory).ok();
        let trail = Trail {
            folder: reports.shown.clone().into(),
            stem: reports.stem.clone(),
            scratch: profiler.map(|profiler| profiler.scratch.path().into()),
            strays: profiler.map_or(Vec::new(), |profiler| profiler.scratch.strays.clone()),
            renumber,
            run: Some(run_of(&record.manifest)),
            since: reports.last_change("json"),
            pinned_folder: pin(reports.folder()),
            pinned_base: profiler.and_then(|profiler| pin(profiler.scratch.path().parent()?)),
        };
        // In one write, as all ranks append to this file.
        let _ = serde_json::to_string(&trail)
            .map(|line| (&trails.file).write_all(format!("{line}\n").as_bytes()));
    }

    /// Returns the report directory, through its pin if its path does not lead there.
    fn reports(&self, pinned: &Pinned) -> Reports {
        let shown = Path::new(&self.folder);
        let folder = pinned.detour(self.pinned_folder, shown).unwrap_or(shown);
        Reports::at(folder.into(), self.stem.clone())
            .shown_as(shown.into())
            .on_disk_only()
    }

    /// Returns the path of scratch through its pin, if its own path does not lead there.
    fn scratch_detour(&self, pinned: &Pinned) -> Option<PathBuf> {
        let scratch = self.scratch.as_ref()?;
        Some(
            pinned
                .detour(self.pinned_base, scratch.parent()?)?
                .join(scratch.file_name()?),
        )
    }
}

/// The arguments are the user's uid, gid and groups.
pub fn main() -> Result<()> {
    become_user(
        &std::env::args()
            .skip(1)
            .map(|id| id.parse())
            .collect::<Result<Vec<u32>, _>>()?,
    )?;
    let lines = io::stdin()
        .lock()
        .take(MAX_TRAILS)
        .split(b'\n')
        .map_while(Result::ok);
    let trails = lines.filter_map(|line| serde_json::from_slice::<Trail>(&line).ok());
    let trails: BTreeMap<_, _> = trails
        .map(|trail| ((trail.folder.clone(), trail.stem.clone()), trail))
        .collect();
    let pinned = Pinned::fetch(&io::stdout());
    // Listing and copying may outlast our time, so first all manifests say where the data is.
    let records: Vec<_> = trails
        .values()
        .take(MAX_RANKS)
        .map(|trail| note_the_kill(trail, &pinned))
        .collect();
    let mut listings = Listings::new();
    trails
        .values()
        .zip(records)
        .for_each(|(trail, record)| sweep(trail, record, &pinned, &mut listings));
    Ok(())
}

/// This program drops root itself, since that leaves it not dumpable. It runs outside the tasks'
/// cgroup, so its user must not be able to take it over.
fn become_user(ids: &[u32]) -> Result<()> {
    let [uid, gid, groups @ ..] = ids else {
        anyhow::bail!("this program is started by Slurm")
    };
    let (uid, gid) = (Uid::from_raw(*uid), Gid::from_raw(*gid));
    // slurmstepd's is that of a process which is never killed.
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    let _ = setrlimit(Resource::RLIMIT_DATA, MAX_MEMORY, MAX_MEMORY);
    setgroups(
        &groups
            .iter()
            .copied()
            .map(Gid::from_raw)
            .collect::<Vec<_>>(),
    )?;
    setresgid(gid, gid, gid).and_then(|()| setresuid(uid, uid, uid))?;
    nix::sys::prctl::set_dumpable(false)?;
    ensure!(
        uid.is_root() || setuid(Uid::from_raw(0)).is_err(),
        "root was not dropped"
    );
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
    Ok(())
}

/// The names in each report folder. All nodes share it, so it is listed once, and only after a
/// kill.
type Listings = BTreeMap<OsString, Vec<String>>;

fn tidy(trail: &Trail, record: &mut Record, has_scratch: bool, listings: &mut Listings) {
    let is_running = record.manifest.outcome == Outcome::Running;
    let was_killed = is_running || has_scratch;
    let Some(reports) = record.reports.as_ref().filter(|_| was_killed) else {
        return;
    };
    let names = listings.entry(trail.folder.clone()).or_insert_with(|| {
        let entries = fs::read_dir(reports.folder())
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    });
    reports.remove_copies(names);
    // A runner saves a file, lists it, and removes it from scratch. The kill can fall between any
    // two.
    if let Some(since) = trail.since.filter(|_| is_running) {
        record.adopt(reports.saved_since(since, names));
    }
}

fn note_the_kill(trail: &Trail, pinned: &Pinned) -> Option<Record> {
    let mut record = Record::resume(trail.reports(pinned))?;
    if trail.scratch_detour(pinned).is_some() {
        record.scratch_place = ScratchPlace::Gone;
    }
    let manifest = &mut record.manifest;
    // The user may have moved the folder, and a later run taken its place.
    if trail
        .run
        .as_ref()
        .is_some_and(|run| *run != run_of(manifest))
    {
        return None;
    }
    if manifest.outcome == Outcome::Running {
        manifest.exit.get_or_insert(Exit::Signal(libc::SIGKILL));
        let place = trail
            .scratch
            .as_ref()
            .map(|scratch| match record.scratch_place {
                ScratchPlace::Gone => format!(
                    " Its data was in {}, which only the task could reach.",
                    scratch.display()
                ),
                _ => format!(" Its data is in {}.", scratch.display()),
            });
        let note = format!(
            "the task on {} was killed.{}",
            manifest.node,
            place.unwrap_or_default()
        );
        // A sweeper that was killed itself has left it already.
        manifest.warnings.retain(|warning| *warning != note);
        manifest.warnings.push(note);
        record.save();
    }
    Some(record)
}

fn sweep(trail: &Trail, mut record: Option<Record>, pinned: &Pinned, listings: &mut Listings) {
    let scratch = trail
        .scratch_detour(pinned)
        .or_else(|| trail.scratch.clone());
    let scratch = scratch.as_deref().filter(|path| scratch::is_ours(path));
    if let Some(record) = &mut record {
        tidy(trail, record, scratch.is_some(), listings);
    }
    let mut batches = scratch.map(scratch::unsaved).unwrap_or_default();
    batches.extend(
        scratch
            .map(remaining_files)
            .filter(|files| !files.is_empty()),
    );
    let mut is_empty = batches.is_empty();
    if let Some(mut record) = record.filter(|record| record.manifest.outcome == Outcome::Running) {
        if let Some(last) = record
            .manifest
            .files
            .last()
            .map(|name| trail.reports(pinned).folder().join(name))
        {
            batches.iter_mut().for_each(|files| {
                files.retain(|file| !has_same_content(file, &last).unwrap_or(false))
            });
        }
        let note = record.manifest.warnings.len() - 1;
        let unsaved = batches
            .into_iter()
            .filter(|files| !results::publish(files.clone(), &mut record, trail.renumber));
        is_empty = unsaved.count() == 0;
        // Only now, as until here it tells where the data is.
        record.manifest.warnings.remove(note);
        if let (Some(path), None) = (&trail.scratch, scratch) {
            // pyxis deletes a container's root before the sweeper starts.
            let line = format!(
                "the scratch directory {} was gone, with any capture in it.",
                path.display()
            );
            record.manifest.warnings.push(line);
        }
        record.manifest.outcome = results::outcome(&record);
        let line = "the task was killed by SIGKILL. The usual causes are scancel JOB.STEP, a double \
             Ctrl-C, and the end of KillWait. To get a report, use scancel JOB, scancel \
             --signal=TERM or slurm-nsys stop.";
        record
            .manifest
            .warnings
            .push(line.to_owned() + &about_raw_captures(&record));
        record.save();
    }
    strays::remove(&trail.strays, scratch);
    if let Some(scratch) = scratch.filter(|_| is_empty) {
        let _ = fs::remove_dir_all(scratch);
    }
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

/// The results and the raw captures. A report that may have been in the making is renamed to say
/// so.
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
        let _ = fs::rename(&report, report.with_extension("nsys-rep.partial"));
    }
    [files_in(&results), raw_captures(scratch)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trail(reports: &Reports, scratch: &Path) -> Trail {
        Trail {
            folder: reports.shown.clone().into(),
            stem: reports.stem.clone(),
            scratch: Some(scratch.into()),
            strays: Vec::new(),
            renumber: true,
            run: Some(run_of(&Manifest::default())),
            since: reports.last_change("json"),
            pinned_folder: None,
            pinned_base: None,
        }
    }

    fn note_and_sweep(trail: &Trail) {
        let pinned = Pinned::default();
        sweep(
            trail,
            note_the_kill(trail, &pinned),
            &pinned,
            &mut Listings::new(),
        );
    }

    /// Sweeps up after a runner that had listed these files, and had made those. Gives what is then
    /// listed, and there.
    fn swept(listed: &[&str], made: &[(&str, &str)]) -> (Vec<String>, Vec<String>) {
        // Not in memory, where the sweeper copies nothing.
        let top = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let (folder, scratch) = (top.path().join("out"), top.path().join("slurm-nsys-x"));
        let manifest = Manifest {
            files: listed.iter().map(|name| name.to_string()).collect(),
            ..Manifest::default()
        };
        let reports = Reports::claim(&folder, &manifest).unwrap();
        fs::write(folder.join(EARLIER), "of an earlier run").unwrap();
        // Longer than a tick of the kernel's clock.
        std::thread::sleep(std::time::Duration::from_millis(20));
        reports.write_manifest(&manifest).unwrap();
        let trail = trail(&reports, &scratch);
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
        note_the_kill(&trail, &Pinned::default());
        note_and_sweep(&trail);
        assert!(!scratch.exists());
        assert_eq!(reports.own_manifest().unwrap().warnings.len(), 1);
        fs::remove_file(folder.join(EARLIER)).unwrap();
        let names = files_in(&folder)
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
        let folder = tempfile::tempdir().unwrap();
        let later = Manifest {
            job: 8,
            ..Manifest::default()
        };
        let (reports, copy) = (
            Reports::claim(folder.path(), &later).unwrap(),
            folder.path().join(".rank0000.aB3dE9"),
        );
        reports
            .write_manifest(&later)
            .and_then(|()| fs::write(&copy, "in the making"))
            .unwrap();
        let trail = trail(&reports, &folder.path().join("slurm-nsys-gone"));
        note_and_sweep(&trail);
        assert_eq!(reports.own_manifest().unwrap().outcome, Outcome::Running);
        assert!(copy.exists());
    }

    #[test]
    fn a_scratch_directory_that_vanished_is_named_in_the_manifest() {
        let folder = tempfile::tempdir().unwrap();
        let reports = Reports::claim(folder.path(), &Manifest::default()).unwrap();
        reports.write_manifest(&Manifest::default()).unwrap();
        note_and_sweep(&trail(&reports, &folder.path().join("slurm-nsys-x")));
        assert!(reports.own_manifest().unwrap().warnings[0].contains("slurm-nsys-x was gone"));
    }

    #[test]
    fn the_trail_of_an_earlier_release_is_read() {
        let line = r#"{"folder":{"Unix":[47]},"stem":"rank0003","scratch":null,"strays":[],"renumber":false}"#;
        assert_eq!(
            serde_json::from_str::<Trail>(line).unwrap().stem,
            "rank0003"
        );
    }

    #[test]
    fn a_link_in_the_place_of_scratch_is_not_followed() {
        let top = tempfile::tempdir().unwrap();
        let [folder, link] = ["slurm-nsys-a", "slurm-nsys-b"].map(|name| top.path().join(name));
        fs::create_dir(&folder)
            .and_then(|()| std::os::unix::fs::symlink(&folder, &link))
            .unwrap();
        assert_eq!(
            [folder, link].map(|path| scratch::is_ours(&path)),
            [true, false]
        );
    }

    #[test]
    fn a_file_that_was_saved_just_before_the_kill_is_listed_once() {
        assert_eq!(
            swept(
                &[],
                &[("out/rank0000.log", "trouble"), ("out/rank0000.notes", "")]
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
