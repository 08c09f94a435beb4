//! The private folder in which nsys works, and the processes that work in it.

use crate::diagnosis::Diagnosis;
use nix::unistd::{Pid, geteuid, getpid};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};
use tempfile::TempDir;

const PREFIX: &str = "slurm-nsys-";
/// Where nsys puts finished files.
pub const RESULTS: &str = "results";
/// Holds a folder for each batch of results that is being saved, or could not be.
const SAVING: &str = "saving";
const LEAST_ROOM: u64 = 64 << 20;

/// Takes the first of the site's folder, TMPDIR and /tmp that works, and notes those that do not.
pub fn first_that_works<T>(
    site: Option<&Path>,
    node: &str,
    notes: &mut Vec<String>,
    attempt: impl Fn(&Path) -> io::Result<T>,
) -> Result<T, Diagnosis> {
    let own = env::var_os("TMPDIR")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    for base in site
        .map(Path::to_owned)
        .into_iter()
        .chain(own)
        .chain(["/tmp".into()])
    {
        match attempt(&base) {
            Ok(scratch) => return Ok(scratch),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => notes.push(format!(
                "cannot use {} on {node} for scratch: it has less than {} MiB free.",
                base.display(),
                LEAST_ROOM >> 20
            )),
            Err(error) => notes.push(format!(
                "cannot use {} on {node} for scratch: {}.",
                base.display(),
                error.kind()
            )),
        }
    }
    Err(Diagnosis::new(
        format!("nsys has no scratch folder on {node}."),
        "Set TMPDIR to one that you can write, and that has room.",
    ))
}

/// Its path without links, if that and its room are fit for nsys.
pub fn check_base(base: &Path) -> io::Result<PathBuf> {
    let base = base.canonicalize()?;
    // nsys expands % in its output's path, and the others have a meaning in LD_PRELOAD.
    if base
        .to_str()
        .is_none_or(|text| text.contains(['%', ':', ' ', '$']))
    {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    if free_bytes(&base) < LEAST_ROOM {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(base)
}

/// Dropping it ends what is left of nsys and removes the folder.
pub struct Scratch {
    folder: TempDir,
    /// Files that nsys keeps elsewhere, and forgets if it is killed.
    pub strays: Vec<PathBuf>,
}

impl Scratch {
    pub fn create(
        site: Option<&Path>,
        node: &str,
        notes: &mut Vec<String>,
    ) -> Result<Scratch, String> {
        Ok(first_that_works(site, node, notes, Scratch::create_in)?)
    }

    fn create_in(base: &Path) -> io::Result<Scratch> {
        let base = check_base(base)?;
        let mut builder = tempfile::Builder::new();
        let folder = builder
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(base)?;
        let scratch = Scratch {
            folder,
            strays: Vec::new(),
        };
        fs::create_dir(scratch.results())?;
        Ok(scratch)
    }

    pub fn another(&self) -> io::Result<Scratch> {
        Scratch::create_in(self.path().parent().unwrap_or(self.path()))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn results(&self) -> PathBuf {
        self.path().join(RESULTS)
    }

    /// nsys has one from the start of a window until its report is written.
    pub fn has_raw_capture(&self) -> bool {
        !raw_captures(self.path()).is_empty()
    }

    /// What nsys has collected and not yet turned into a report.
    pub fn captured_bytes(&self) -> u64 {
        let raw = raw_captures(self.path())
            .into_iter()
            .filter_map(|file| file.metadata().ok());
        raw.map(|file| file.len()).sum::<u64>()
            + measure(&self.path().join("nvidia"), |file| file.blocks() * 512)
    }

    /// Moves a result to where no later one can replace it.
    pub fn set_aside(&self, file: &Path, batch: u32) -> io::Result<PathBuf> {
        let folder = self.path().join(SAVING).join(format!("{batch:06}"));
        let target = folder.join(file.file_name().unwrap_or_default());
        fs::create_dir_all(folder)
            .and_then(|()| fs::rename(file, &target))
            .map(|()| target)
    }

    pub fn log(&self) -> PathBuf {
        self.path().join("nsys.log")
    }

    /// Leaves the folder in place, because it holds the only copy of something.
    pub fn keep(&mut self) {
        self.folder.disable_cleanup(true);
    }

    /// The processes of nsys, its detached agent and the shim. Only they have this folder
    /// as TMPDIR: the program and its children have the user's.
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
            pids.into_iter()
                .for_each(|pid| crate::sys::send_signal(pid, libc::SIGKILL));
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.kill_processes();
        super::strays::remove(&self.strays, Some(self.path()));
    }
}

/// Unknown counts as plenty.
pub fn free_bytes(folder: &Path) -> u64 {
    let known = nix::sys::statvfs::statvfs(folder)
        .ok()
        .filter(|disk| disk.blocks() > 0);
    known.map_or(u64::MAX, |disk| {
        disk.blocks_available().saturating_mul(disk.fragment_size())
    })
}

/// The sum over all files below the folder.
pub fn measure(folder: &Path, of: fn(&fs::Metadata) -> u64) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let size = |entry: fs::DirEntry| {
        let file = entry.metadata().ok()?;
        Some(if file.is_dir() {
            measure(&entry.path(), of)
        } else {
            of(&file)
        })
    };
    entries.filter_map(size).sum()
}

fn entries(folder: &Path, is_wanted: fn(&fs::FileType) -> bool) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = all
        .filter(|entry| entry.file_type().is_ok_and(|kind| is_wanted(&kind)))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

pub fn changed(file: &Path) -> Option<std::time::SystemTime> {
    file.metadata().and_then(|file| file.modified()).ok()
}

pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    entries(folder, fs::FileType::is_file)
}

pub fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| endings.iter().any(|ending| own == *ending))
}

/// Those that nsys has not converted, oldest first.
pub fn raw_captures(scratch: &Path) -> Vec<PathBuf> {
    let mut files = files_in(scratch);
    files.retain(|file| {
        has_ending(file, super::results::RAW) && file.metadata().is_ok_and(|file| file.len() > 0)
    });
    files.sort_by_cached_key(|file| changed(file));
    files
}

/// The results that were set aside and are still there, by batch.
pub fn unsaved(scratch: &Path) -> Vec<Vec<PathBuf>> {
    let mut batches: Vec<_> = entries(&scratch.join(SAVING), fs::FileType::is_dir)
        .iter()
        .map(|batch| files_in(batch))
        .collect();
    batches.retain(|files| !files.is_empty());
    batches
        .iter_mut()
        .for_each(|files| files.sort_by_cached_key(|file| changed(file)));
    batches
}

/// Whether it is a scratch folder of this user. Once one is removed, anybody can put something at its path.
pub fn is_ours(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes()))
        && path
            .symlink_metadata()
            .is_ok_and(|file| file.is_dir() && file.uid() == geteuid().as_raw())
}

/// The numbered entries of a folder of /proc.
pub fn pids_in(folder: &str) -> Vec<Pid> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
        .collect()
}

/// The runner is a subreaper, so these include daemons. On a kernel that lists no children,
/// every process.
fn descendants() -> Vec<Pid> {
    if !Path::new("/proc/thread-self/children").exists() {
        return pids_in("/proc");
    }
    let mut found = vec![getpid()];
    let mut next = 0;
    while let Some(pid) = found.get(next).copied() {
        for thread in pids_in(&format!("/proc/{pid}/task")) {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children"))
                .unwrap_or_default();
            found.extend(
                children
                    .split_whitespace()
                    .filter_map(|child| child.parse().ok().map(Pid::from_raw)),
            );
        }
        next += 1;
    }
    found.split_off(1)
}
