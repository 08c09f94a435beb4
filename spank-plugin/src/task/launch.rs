//! Makes Slurm execute the runner instead of the program.

use crate::paths::libexec;
use crate::sys::{self, Spank};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use slurm_nsys_job::handoff::{self, Handoff};
use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Puts the runner in front of the task's command, and lets it inherit `inherited` and the handoff.
/// It is started through a descriptor, which unlike its path stays valid inside a container.
pub fn through_runner(
    spank: Spank,
    handoff: &mut Handoff,
    mut inherited: Vec<OwnedFd>,
) -> Result<(), String> {
    if !sys::can_prepend() {
        let argv = spank.argv();
        if is_multi_prog(&argv) {
            return Err("--multi-prog can be profiled only from Slurm 23.11 on. \
                Use a heterogeneous step (srun A : B), or a script that chooses by SLURM_PROCID."
                .into());
        }
        handoff.spec.program = Some(argv.into_iter().next().ok_or("the task has no program.")?);
    }
    let path = libexec().join("task");
    let broken = |error: io::Error| {
        format!(
            "cannot start {}: {error}. Ask your operators to reinstall slurm-nsys.",
            path.display()
        )
    };
    let runner = File::open(&path).map_err(broken)?;
    if runner.metadata().map_err(broken)?.permissions().mode() & 0o001 == 0 {
        return Err(broken(io::ErrorKind::PermissionDenied.into()));
    }
    let runner_fd = runner.as_raw_fd();
    handoff.descriptors.runner = Some(runner_fd);
    inherited.extend([
        runner.into(),
        write_handoff(handoff).map_err(broken)?.into(),
    ]);
    for fd in &inherited {
        fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty())).map_err(|errno| broken(errno.into()))?;
    }

    let name = CString::new(format!("/proc/self/fd/{runner_fd}")).unwrap_or_default();
    if !spank.put_in_front(name) {
        return Err("Slurm did not let the plugin change the task's command.".into());
    }
    // The descriptors must stay open until the exec. The runner closes them.
    std::mem::forget(inherited);
    Ok(())
}

fn write_handoff(handoff: &Handoff) -> io::Result<File> {
    let mut file = File::from(memfd_create(handoff::MEMFD_NAME, MFdFlags::empty())?);
    file.write_all(&handoff.encode())?;
    Ok(file)
}

/// Guesses whether the step uses `--multi-prog`, which SPANK does not report. The job's arguments
/// are then the name of the configuration file and its text.
fn is_multi_prog(argv: &[Vec<u8>]) -> bool {
    let [name, text, ..] = argv else {
        return false;
    };
    let path = Path::new(OsStr::from_bytes(name));
    let same_size =
        fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() == text.len() as u64);
    if same_size && fs::read(path).is_ok_and(|content| content == *text) {
        return true;
    }
    // The file need not exist on this node. In that case, check whether the text maps ranks to
    // commands.
    let text = String::from_utf8_lossy(text).replace("\\\n", "");
    let mut lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .peekable();
    let maps_ranks = |line: &str| {
        line.split_once(char::is_whitespace)
            .is_some_and(|(ranks, _)| {
                ranks
                    .chars()
                    .all(|c| c.is_ascii_digit() || ",-*".contains(c))
            })
    };
    !path.exists() && text.contains('\n') && lines.peek().is_some() && lines.all(maps_ranks)
}
