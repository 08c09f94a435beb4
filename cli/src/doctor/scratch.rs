//! Checks the scratch directory in which nsys would work, and its free disk space.

use super::context::Context;
use super::finding::{Check, Finding, State, Who};
use nix::unistd::{AccessFlags, access};
use slurm_nsys_job::notice::Notice;
use slurm_nsys_node::files::free_bytes;
use slurm_nsys_node::scratch::{check_base, first_that_works};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Less free space than this gives a warning, since raw events are many times larger than their
/// report.
const AMPLE_BYTES: u64 = 1 << 30;

pub fn check(context: &Context) -> Finding {
    let look = |base: &Path| -> io::Result<(PathBuf, u64)> {
        let base = check_base(base)?;
        access(&base.join("."), AccessFlags::W_OK | AccessFlags::X_OK)?;
        // Root can write anywhere. What counts is whether users can, if only by their group.
        if context.caller.is_root && base.metadata()?.mode() & 0o022 == 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok((base.clone(), free_bytes(&base)))
    };
    let (site, mut notes) = (
        context
            .policy
            .defaults
            .scratch
            .as_ref()
            .map(|site| site.path()),
        Vec::new(),
    );
    let found = first_that_works(site, &context.caller.node, &mut notes, look);
    judge(found, &notes, site.is_some())
}

/// Judges the directory that was found. `notes` say why other directories were passed over.
fn judge(
    found: Result<(PathBuf, u64), Notice>,
    notes: &[String],
    is_set_by_policy: bool,
) -> Finding {
    let after_notes = |last: String| [notes, &[last]].concat().join(" ");
    let (directory, free) = match found {
        Ok(found) => found,
        Err(Notice { cause, fix, .. }) => {
            return Check::Scratch
                .is(State::Problem, after_notes(cause))
                .fix(Who::User, fix);
        }
    };
    let disk_space = match free {
        u64::MAX => format!("{} does not tell its room", directory.display()),
        AMPLE_BYTES.. => format!("{} has {} GiB free", directory.display(), free >> 30),
        _ => format!(
            "{} has only {} MiB free, so a long capture ends early",
            directory.display(),
            free >> 20
        ),
    };
    if notes.is_empty() && free >= AMPLE_BYTES {
        return Check::Scratch.ok(disk_space);
    }
    let finding = Check::Scratch.is(
        State::Warning,
        after_notes(format!("The scratch folder {disk_space}.")),
    );
    match is_set_by_policy {
        true => finding.fix(
            Who::Operator,
            "Set the policy's scratch to a local folder that all can write, and that has room.",
        ),
        false => finding.fix(
            Who::User,
            "Set TMPDIR to a local folder that you can write, and that has room.",
        ),
    }
}
