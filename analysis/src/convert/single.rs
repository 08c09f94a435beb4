//! Converts one raw capture, and moves its report into place without overwriting any file.

use super::files::{partial_of, report_of};
use super::importer::{Converted, Failure, Importers};
use crate::cleanup::private_directory;
use crate::text::shown_in_full;
use nix::unistd::geteuid;
use slurm_nsys_node::nsys::report_file;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use tempfile::TempPath;

/// Puts the report beside the raw capture. On success, it returns the reason to keep the raw
/// capture, if there is one.
pub fn convert(raw: &Path, importers: &Importers) -> Result<Option<String>, String> {
    let (report, partial) = (report_of(raw), partial_of(raw));
    let was_there = || {
        Ok(Some(format!(
            "{} was there already. Remove that to convert again.",
            shown_in_full(&report)
        )))
    };
    let converted = if report_file::is_whole_report(&report) {
        was_there()
    } else {
        convert_anew(raw, &report, &partial, importers)
    };
    // Another slurm-nsys convert may have been faster, and may even have deleted the raw capture.
    converted.or_else(|reason| {
        if report_file::is_whole_report(&report) {
            was_there()
        } else {
            Err(reason)
        }
    })
}

fn convert_anew(
    raw: &Path,
    report: &Path,
    partial: &Path,
    importers: &Importers,
) -> Result<Option<String>, String> {
    report_file::check_raw(raw)?;
    let file = raw.metadata().map_err(|error| format!("{error}."))?;
    if geteuid().is_root() && file.uid() != 0 {
        return Err(
            "it is another user's, who could not read a report of root's. Convert it as its \
             owner."
                .into(),
        );
    }
    let beside = raw.parent().unwrap_or(raw);
    let cannot_write = |error: io::Error| {
        format!(
            "cannot write beside it: {}. Copy it to a folder of yours, or run slurm-nsys \
             summary.",
            error.kind()
        )
    };
    let work = private_directory(beside, ".nsys-convert-").map_err(cannot_write)?;
    let Converted {
        report: made,
        doubt,
    } = match importers.convert(raw, work.path()) {
        Ok(converted) => converted,
        Err(Failure {
            reason,
            partial: Some(made),
        }) if publish(&made, partial, file.mode()).is_ok() => {
            return Err(format!(
                "{reason} What it could read is in {}: drop the ending to try it.",
                shown_in_full(partial)
            ));
        }
        Err(failure) => return Err(failure.reason),
    };
    // An nsys that hung or was killed can have left half a report under the name that we need.
    let is_half = report.symlink_metadata().is_ok() && !report_file::is_whole_report(report);
    if is_half && rename_no_clobber(report, partial).is_err() {
        return Err(format!(
            "{} is in the way, and is no whole report. Remove it.",
            shown_in_full(report)
        ));
    }
    publish(&made, report, file.mode()).map_err(cannot_write)?;
    Ok(doubt)
}

/// Moves a report into place once it is on the disk. It gets the mode of its raw capture.
fn publish(made: &Path, target: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(made, fs::Permissions::from_mode(mode & 0o666))?;
    File::open(made)?.sync_all()?;
    rename_no_clobber(made, target)
}

fn rename_no_clobber(source: &Path, target: &Path) -> io::Result<()> {
    let mut source = TempPath::try_from_path(source)?;
    source.disable_cleanup(true);
    source
        .persist_noclobber(target)
        .map_err(|failure| failure.error)
}
