//! The private directory in which nsys works, and the processes that work in it.

use crate::output::recovery::ScratchFiles;
use crate::sys::send_signal;
use crate::watchdog::Activity;
use nix::unistd::{Pid, SysconfVar, geteuid, sysconf};
use slurm_nsys_job::injection;
use slurm_nsys_job::notice::Notice;
use slurm_nsys_node::files::{changed, directories_in, files_in, has_ending, measure};
use slurm_nsys_node::nsys::report_file::RAW;
use slurm_nsys_node::procfs::descendants;
use slurm_nsys_node::scratch::{check_base, first_that_works};
use slurm_nsys_node::{memory, procfs};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

/// The dot hides scratch from a program that copies or removes `$TMPDIR/*`.
const PREFIX: &str = ".slurm-nsys-";
/// nsys puts its finished files into this subdirectory.
pub const RESULTS: &str = "results";
/// This subdirectory holds a directory for each batch of results that is being saved, or could not
/// be.
const SAVING: &str = "saving";

/// Dropping a `Scratch` kills what is left of nsys, and removes the directory.
pub struct Scratch {
    directory: PathBuf,
    /// Files that nsys keeps elsewhere, and forgets if it is killed.
    pub leftovers: Vec<PathBuf>,
    pub is_in_memory: bool,
    is_kept: bool,
}

impl Scratch {
    /// `record` gets the directory before it exists, so that no kill can hide it from the sweeper.
    pub fn create(
        site: Option<&Path>,
        node: &str,
        notes: &mut Vec<String>,
        mut record: impl FnMut(ScratchFiles),
    ) -> Result<Scratch, Notice> {
        first_that_works(site, node, notes, |base| {
            Scratch::create_in(&check_base(base)?, &mut record)
        })
    }

    fn create_in(base: &Path, mut record: impl FnMut(ScratchFiles)) -> io::Result<Scratch> {
        let created = tempfile::Builder::new()
            .prefix(PREFIX)
            .disable_cleanup(true)
            .make_in(base, |directory| {
                record(ScratchFiles {
                    directory,
                    leftovers: &[],
                });
                fs::DirBuilder::new().mode(0o700).create(directory)
            })?;
        let scratch = Scratch {
            directory: created.path().into(),
            leftovers: Vec::new(),
            is_in_memory: memory::is_in_memory(created.path()),
            is_kept: false,
        };
        fs::create_dir(scratch.results())?;
        Ok(scratch)
    }

    /// Replaces the directory by an empty one beside it. The old one goes first, because the
    /// sweeper knows only one for each rank.
    pub fn renew(&mut self, record: impl FnMut(ScratchFiles)) -> io::Result<()> {
        let base = check_base(self.path().parent().unwrap_or(self.path()))?;
        self.clean_up();
        *self = Scratch::create_in(&base, record)?;
        Ok(())
    }

    fn clean_up(&mut self) {
        self.kill_processes();
        let directory = Some(&*self.directory).filter(|path| is_ours(path));
        super::leftovers::remove(&std::mem::take(&mut self.leftovers), directory);
        if let Some(directory) = directory.filter(|_| !self.is_kept) {
            let _ = fs::remove_dir_all(directory);
        }
    }

    pub fn path(&self) -> &Path {
        &self.directory
    }

    pub fn results(&self) -> PathBuf {
        self.path().join(RESULTS)
    }

    /// Lists the files that nsys has finished, or is writing, as its results.
    pub fn result_files(&self) -> Vec<PathBuf> {
        files_in(&self.results())
    }

    /// Returns what the sweeper would have to look at after a kill.
    pub fn files(&self) -> ScratchFiles<'_> {
        ScratchFiles {
            directory: self.path(),
            leftovers: &self.leftovers,
        }
    }

    /// Takes a reading for the watchdog.
    pub fn activity(&self) -> Activity {
        let started = Instant::now();
        let processes = self.processes();
        Activity {
            bytes: measure(self.path(), fs::Metadata::len),
            resident_pages: processes.iter().copied().map(procfs::resident_pages).sum(),
            busy: processes.iter().copied().any(procfs::is_busy),
            took: started.elapsed(),
        }
    }

    /// nsys has a raw capture from the start of a window until its report is written.
    pub fn has_raw_capture(&self) -> bool {
        !raw_captures(self.path()).is_empty()
    }

    /// Measures what nsys has collected and not yet turned into a report.
    pub fn captured_bytes(&self) -> u64 {
        let raw = raw_captures(self.path())
            .into_iter()
            .filter_map(|file| file.metadata().ok());
        raw.map(|file| file.len()).sum::<u64>()
            + measure(&self.path().join("nvidia"), |file| file.blocks() * 512)
    }

    /// Measures the memory of nsys's processes, and of scratch if that is a tmpfs.
    pub fn memory_used(&self) -> u64 {
        let pages: u64 = self.processes().into_iter().map(procfs::own_pages).sum();
        let files = self
            .is_in_memory
            .then(|| measure(self.path(), |file| file.blocks() * 512));
        pages
            * sysconf(SysconfVar::PAGE_SIZE)
                .ok()
                .flatten()
                .unwrap_or(4096) as u64
            + files.unwrap_or(0)
    }

    /// Returns whether something has removed the directory, or its files. Call this only once nsys
    /// has started.
    pub fn is_lost(&self) -> bool {
        self.path()
            .join(injection::FILE)
            .try_exists()
            .is_ok_and(|exists| !exists)
    }

    /// Returns whether the program has left processes behind. Call this once it has ended.
    pub fn is_needed_by_others(&self) -> bool {
        self.kill_processes();
        descendants()
            .into_iter()
            .any(|pid| procfs::resident_pages(pid) > 0)
    }

    /// Leaves the directory to the sweeper, with the libraries that `LD_PRELOAD` names but without
    /// nsys's data. It stays as it is if it was to be kept anyway.
    pub fn keep_only_libraries(&mut self) {
        if self.is_kept {
            return;
        }
        self.keep();
        for directory in ["nvidia", RESULTS] {
            let _ = fs::remove_dir_all(self.path().join(directory));
        }
        for raw in raw_captures(self.path()) {
            let _ = fs::remove_file(raw);
        }
    }

    /// Moves a result to where no later one can replace it.
    pub fn set_aside(&self, file: &Path, batch: u32) -> io::Result<PathBuf> {
        let directory = self.path().join(SAVING).join(format!("{batch:06}"));
        let target = directory.join(file.file_name().unwrap_or_default());
        fs::create_dir_all(directory)
            .and_then(|()| fs::rename(file, &target))
            .map(|()| target)
    }

    pub fn log(&self) -> PathBuf {
        self.path().join("nsys.log")
    }

    /// Leaves the directory in place, because it holds the only copy of something.
    pub fn keep(&mut self) {
        self.is_kept = true;
    }

    /// Returns the processes of nsys, its detached agent and the shim. Only they have this
    /// directory as TMPDIR: the program and its children have the user's.
    pub fn processes(&self) -> Vec<Pid> {
        let mark = [b"TMPDIR=", self.path().as_os_str().as_bytes()].concat();
        let mut pids = descendants();
        pids.retain(|pid| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment
                .split(|byte| *byte == 0)
                .any(|entry| entry == mark)
        });
        pids
    }

    pub fn kill_processes(&self) {
        let deadline = Instant::now() + Duration::from_secs(2);
        loop {
            let pids = self.processes();
            if pids.is_empty() || Instant::now() > deadline {
                return;
            }
            for pid in pids {
                send_signal(pid, libc::SIGKILL);
            }
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.clean_up();
    }
}

/// Lists the raw captures that nsys has not converted, oldest first.
pub fn raw_captures(scratch: &Path) -> Vec<PathBuf> {
    let mut files = files_in(scratch);
    files.retain(|file| has_ending(file, RAW) && file.metadata().is_ok_and(|file| file.len() > 0));
    files.sort_by_cached_key(|file| changed(file));
    files
}

/// Lists the results that were set aside and are still there, by batch.
pub fn unsaved(scratch: &Path) -> Vec<Vec<PathBuf>> {
    let mut batches: Vec<_> = directories_in(&scratch.join(SAVING))
        .iter()
        .map(|batch| files_in(batch))
        .collect();
    batches.retain(|files| !files.is_empty());
    for files in &mut batches {
        files.sort_by_cached_key(|file| changed(file));
    }
    batches
}

/// Returns whether the path is a scratch directory of this user. Once one is removed, anybody can
/// put something at its path.
pub fn is_ours(path: &Path) -> bool {
    path.file_name()
        // The name of an earlier release's scratch has no dot.
        .is_some_and(|name| {
            [PREFIX, &PREFIX[1..]]
                .iter()
                .any(|start| name.as_bytes().starts_with(start.as_bytes()))
        })
        && path
            .symlink_metadata()
            .is_ok_and(|file| file.is_dir() && file.uid() == geteuid().as_raw())
}

#[cfg(test)]
mod tests {
    use super::*;
    use slurm_nsys_protocol::perf::preload::SETTINGS;

    #[test]
    fn what_has_taken_the_place_of_a_removed_scratch_is_not_trusted() {
        let (base, settings) = (tempfile::tempdir().unwrap(), Path::new(SETTINGS));
        let of_another_rank = tempfile::Builder::new()
            .prefix(settings.file_name().unwrap())
            .tempfile_in(settings.parent().unwrap())
            .unwrap();
        let note = of_another_rank.path().file_name().unwrap();
        fs::write(base.path().join(note), "").unwrap();

        let scratch = Scratch::create_in(base.path(), |_| ()).unwrap();
        fs::remove_dir_all(scratch.path()).unwrap();
        std::os::unix::fs::symlink(base.path(), scratch.path()).unwrap();
        drop(scratch);
        assert!(of_another_rank.path().exists());
    }
}
