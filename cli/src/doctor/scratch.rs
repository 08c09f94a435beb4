//! The folder in which nsys would work, and its room.

use super::Context;
use super::finding::{Check, Finding, State, Who};
use nix::unistd::{AccessFlags, access};
use slurm_nsys_job::notice::Notice;
use slurm_nsys_node::files::free_bytes;
use slurm_nsys_node::scratch::{check_base, first_that_works};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Raw events are many times larger than their report.
const AMPLE: u64 = 1 << 30;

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

/// `notes` tell of the folders that were passed over.
fn judge(found: Result<(PathBuf, u64), Notice>, notes: &[String], is_the_sites: bool) -> Finding {
    let after_notes = |last: String| [notes, &[last]].concat().join(" ");
    let (folder, free) = match found {
        Ok(found) => found,
        Err(Notice { cause, fix, .. }) => {
            return Check::Scratch
                .is(State::Problem, after_notes(cause))
                .fix(Who::User, fix);
        }
    };
    let room = match free {
        u64::MAX => format!("{} does not tell its room", folder.display()),
        AMPLE.. => format!("{} has {} GiB free", folder.display(), free >> 30),
        _ => format!(
            "{} has only {} MiB free, so a long capture ends early",
            folder.display(),
            free >> 20
        ),
    };
    if notes.is_empty() && free >= AMPLE {
        return Check::Scratch.ok(room);
    }
    let finding = Check::Scratch.is(
        State::Warning,
        after_notes(format!("The scratch folder {room}.")),
    );
    match is_the_sites {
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
