//! The report directory.
//!
//! A rank claims its file names by creating its manifest, and nothing that exists is ever replaced.

use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use slurm_nsys_job::manifest::{Manifest, claim_prefix};
use slurm_nsys_node::files::has_ending;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// A directory may hold this many earlier runs of one rank of one step.
const MAX_RUNS: u32 = 10_000;
/// The largest manifest that is written to a tmpfs once the job no longer pays for memory.
const MAX_MANIFEST_IN_MEMORY: usize = 64 << 10;
/// The length of the random part in the name of an unfinished copy.
const RANDOM_LENGTH: usize = 6;
const ENDINGS: [&str; 4] = ["nsys-rep", "qdstrm", "sqlite", "log"];

pub struct ReportDirectory {
    path: PathBuf,
    /// The path that the user knows. It differs from `path` inside a container.
    pub shown: PathBuf,
    /// All of this rank's file names start with this.
    pub stem: String,
    may_fill_memory: bool,
}

/// Returns the stems to try: `rank0003`, then `rank0003-JOB.STEP`, then `rank0003-JOB.STEP-2` and
/// so on.
fn stems(rank: u32, run: &Manifest) -> impl Iterator<Item = String> {
    (0..=MAX_RUNS).map(move |attempt| match attempt {
        0 => format!("rank{rank:04}"),
        1 => format!("rank{rank:04}-{}.{}", run.job, run.step),
        _ => format!("rank{rank:04}-{}.{}-{attempt}", run.job, run.step),
    })
}

fn has_earlier_files(directory: &Path, stem: &str) -> bool {
    ENDINGS.iter().any(|ending| {
        directory
            .join(format!("{stem}.{ending}"))
            .symlink_metadata()
            .is_ok()
    })
}

impl ReportDirectory {
    pub fn at(path: PathBuf, stem: String) -> ReportDirectory {
        ReportDirectory {
            shown: path.clone(),
            path,
            stem,
            may_fill_memory: true,
        }
    }

    /// Refuses to fill a tmpfs. The sweeper needs this, as its memory is not counted as the job's.
    pub fn on_disk_only(self) -> ReportDirectory {
        ReportDirectory {
            may_fill_memory: false,
            ..self
        }
    }

    pub fn shown_as(self, shown: PathBuf) -> ReportDirectory {
        ReportDirectory { shown, ..self }
    }

    /// Returns the path by which this process reaches the directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates the directory, and takes the first stem that is free. The runner's umask makes the
    /// files private.
    pub fn claim(directory: &Path, run: &Manifest) -> io::Result<ReportDirectory> {
        fs::create_dir_all(directory)?;
        for stem in stems(run.rank, run).filter(|stem| !has_earlier_files(directory, stem)) {
            match File::create_new(directory.join(format!("{stem}.json"))) {
                Ok(_) => return Ok(ReportDirectory::at(directory.into(), stem)),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::other(format!(
            "it holds {MAX_RUNS} runs of this step"
        )))
    }

    /// Returns when this rank's file with that ending last changed, in seconds and nanoseconds by
    /// the clock of its file system.
    pub fn last_change(&self, ending: &str) -> Option<(i64, i64)> {
        let file = self
            .path
            .join(format!("{}.{ending}", self.stem))
            .symlink_metadata()
            .ok()?;
        Some((file.ctime(), file.ctime_nsec()))
    }

    /// Removes the unfinished copies that a kill of this rank has left among the directory's
    /// `names`.
    pub fn remove_copies(&self, names: &[String]) {
        let start = format!(".{}.", self.stem);
        let is_random = |rest: &str| {
            rest.len() == RANDOM_LENGTH && rest.chars().all(|c| c.is_ascii_alphanumeric())
        };
        let copies = names
            .iter()
            .filter(|name| name.strip_prefix(&start).is_some_and(is_random));
        for name in copies {
            let _ = fs::remove_file(self.path.join(name));
        }
    }

    /// Returns this rank's files among the directory's `names` that were saved at that
    /// [`Self::last_change`] or later.
    pub fn saved_since(&self, time: (i64, i64), names: &[String]) -> Vec<String> {
        let start = format!("{}.", self.stem);
        let is_new = |name: &str| {
            name.strip_prefix(&start)
                .and_then(|ending| self.last_change(ending))
                >= Some(time)
        };
        names
            .iter()
            .filter(|name| has_ending(name.as_ref(), &ENDINGS) && is_new(name))
            .cloned()
            .collect()
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        tempfile::Builder::new()
            .prefix(&format!(".{}.", self.stem))
            .rand_bytes(RANDOM_LENGTH)
            .tempfile_in(&self.path)
    }

    fn ensure_may_fill(&self, file: &NamedTempFile) -> io::Result<()> {
        if !self.may_fill_memory && fstatfs(file.as_file())?.filesystem_type() == TMPFS_MAGIC {
            return Err(io::Error::other("it is in memory, and the job has ended"));
        }
        Ok(())
    }

    pub fn write_manifest(&self, manifest: &Manifest) -> io::Result<()> {
        let (mut file, text) = (
            self.temporary()?,
            serde_json::to_string_pretty(manifest)? + "\n",
        );
        if text.len() > MAX_MANIFEST_IN_MEMORY {
            self.ensure_may_fill(&file)?;
        }
        file.write_all(text.as_bytes())?;
        file.persist(self.path.join(format!("{}.json", self.stem)))?;
        Ok(())
    }

    /// Returns whether this is the first rank of its run to claim the line of this kind. The claim
    /// is a hidden, empty file, which srun removes.
    pub fn claim_line(&self, run: &Manifest, kind: &str) -> io::Result<bool> {
        let name = claim_prefix(run.job, &run.step, run.restart) + kind;
        match File::create_new(self.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|_| true),
        }
    }

    pub fn own_manifest(&self) -> Option<Manifest> {
        let path =
            Some(self.path.join(format!("{}.json", self.stem))).filter(|path| path.is_file())?;
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    /// Returns the manifest of another rank of this same run, once that rank has written it.
    pub fn manifest_of(&self, rank: u32, run: &Manifest) -> Option<Manifest> {
        let read = |stem: String| match fs::read(self.path.join(format!("{stem}.json"))) {
            Err(_) if !has_earlier_files(&self.path, &stem) => None,
            bytes => Some(serde_json::from_slice::<Manifest>(&bytes.unwrap_or_default()).ok()),
        };
        let same_run = |other: &Manifest| {
            (other.job, &other.step, other.restart) == (run.job, &run.step, run.restart)
        };
        stems(rank, run).map_while(read).flatten().find(same_run)
    }

    /// Puts a file of ours into the directory as `STEM.ending`, whole or not at all.
    pub fn publish(&self, source: &Path, ending: &str) -> io::Result<String> {
        let name = format!("{}.{ending}", self.stem);
        let target = self.path.join(&name);
        if fs::hard_link(source, &target).is_err() {
            let mut copy = self.temporary()?;
            self.ensure_may_fill(&copy)?;
            io::copy(&mut File::open(source)?, copy.as_file_mut())?;
            // A network file system tells of a full quota only now.
            copy.as_file().sync_all()?;
            copy.persist_noclobber(&target)?;
        }
        fs::set_permissions(target, std::os::unix::fs::PermissionsExt::from_mode(0o600)).ok();
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(restart: u32) -> Manifest {
        Manifest {
            job: 7,
            step: "0".into(),
            restart,
            rank: 3,
            ..Manifest::default()
        }
    }

    #[test]
    fn each_run_gets_new_names_and_finds_its_own_manifests() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(
            directory.path().join("rank0003.nsys-rep"),
            "a report with no manifest",
        )
        .unwrap();
        for (restart, stem) in [(0, "rank0003-7.0"), (1, "rank0003-7.0-2")] {
            let claimed = ReportDirectory::claim(directory.path(), &run(restart)).unwrap();
            assert_eq!(claimed.stem, stem);
            assert!(claimed.manifest_of(3, &run(restart)).is_none());
            claimed.write_manifest(&run(restart)).unwrap();
            assert_eq!(
                claimed.manifest_of(3, &run(restart)).unwrap().restart,
                restart
            );
        }
    }

    #[test]
    fn only_a_small_manifest_goes_into_memory_that_nobody_pays_for() {
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let large = Manifest {
            warnings: vec!["x".repeat(MAX_MANIFEST_IN_MEMORY)],
            ..run(0)
        };
        let claimed = ReportDirectory::claim(directory.path(), &run(0)).unwrap();
        claimed.write_manifest(&large).unwrap();
        let claimed = claimed.on_disk_only();
        assert_eq!(
            [run(0), large].map(|manifest| claimed.write_manifest(&manifest).is_ok()),
            [true, false]
        );
    }

    #[test]
    fn a_file_that_appeared_meanwhile_is_not_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let claimed = ReportDirectory::claim(directory.path(), &run(0)).unwrap();
        let theirs = directory.path().join("rank0003.log");
        fs::write(&theirs, "theirs").unwrap();
        assert!(claimed.publish(Path::new("/etc/passwd"), "log").is_err());
        assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");
    }
}
