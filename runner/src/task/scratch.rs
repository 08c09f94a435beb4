//! The private folder in which nsys works, and the processes that work in it.

use nix::unistd::{Pid, getpid};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};
use tempfile::TempDir;

/// Dropping it ends what is left of nsys and removes the folder.
pub struct Scratch {
    folder: TempDir,
    /// Files that nsys keeps elsewhere, and forgets if it is killed.
    pub strays: Vec<PathBuf>,
}

impl Scratch {
    /// Takes the first of the site's folder, TMPDIR and /tmp that works, and notes those that do not.
    pub fn create(site: Option<&Path>, node: &str, notes: &mut Vec<String>) -> Result<Scratch, String> {
        let own = env::var_os("TMPDIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        for base in site.map(Path::to_owned).into_iter().chain(own).chain(["/tmp".into()]) {
            match Scratch::create_in(&base) {
                Ok(scratch) => return Ok(scratch),
                Err(error) => {
                    notes.push(format!("cannot use {} on {node} for scratch: {}.", base.display(), error.kind()))
                }
            }
        }
        Err(format!("nsys has no scratch folder on {node}. Set TMPDIR to one that you can write."))
    }

    fn create_in(base: &Path) -> io::Result<Scratch> {
        let base = base.canonicalize()?;
        // nsys expands % in its output's path, and the others have a meaning in LD_PRELOAD.
        if base.to_str().is_none_or(|text| text.contains(['%', ':', ' ', '$'])) {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        let mut builder = tempfile::Builder::new();
        let folder = builder.prefix("slurm-nsys-").permissions(fs::Permissions::from_mode(0o700)).tempdir_in(base)?;
        let scratch = Scratch { folder, strays: Vec::new() };
        fs::create_dir(scratch.results())?;
        Ok(scratch)
    }

    pub fn another(&self) -> io::Result<Scratch> {
        Scratch::create_in(self.path().parent().unwrap_or(self.path()))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Where nsys puts finished files.
    pub fn results(&self) -> PathBuf {
        self.path().join("results")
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
            environment.split(|byte| *byte == 0).any(|entry| entry == mark)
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
            pids.into_iter().for_each(|pid| crate::sys::send_signal(pid, libc::SIGKILL));
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.kill_processes();
        self.strays.iter().for_each(|path| drop(fs::remove_file(path)));
    }
}

/// The numbered entries of a folder of /proc.
pub fn pids_in(folder: &str) -> Vec<Pid> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw)).collect()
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
            let children = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default();
            found.extend(children.split_whitespace().filter_map(|child| child.parse().ok().map(Pid::from_raw)));
        }
        next += 1;
    }
    found.split_off(1)
}
