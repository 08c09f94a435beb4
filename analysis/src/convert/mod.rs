//! Turns raw captures into reports beside them, as docs/reports.md describes it.

mod files;
pub(crate) mod importer;
mod manifests;
mod single;

pub use files::find_raw_captures;

use crate::options::Options;
use crate::parallel;
use importer::Importers;
use slurm_nsys_job::manifest::{self, Manifest};
use slurm_nsys_node::nsys::install;
use std::fs;
use std::path::{Path, PathBuf};

/// What became of one raw capture.
pub struct Outcome<'a> {
    pub raw: &'a Path,
    /// The path of the report, or the reason why there is none.
    pub report: Result<PathBuf, String>,
    /// This is set if the raw capture has a report, but has not been deleted.
    pub reason_to_keep: Option<String>,
    /// This is set if the rank's manifest could not be brought up to date.
    pub manifest_error: Option<anyhow::Error>,
}

/// Converts the raw captures in parallel, and deletes each one that is no longer needed. Calls
/// `on_outcome` on this thread as each conversion ends.
///
/// Call [`crate::cleanup::clean_up_on_signal`] first.
pub fn convert_all(
    captures: &[PathBuf],
    options: &Options,
    mut on_outcome: impl FnMut(Outcome),
) -> anyhow::Result<()> {
    let manifests: Vec<Manifest> = captures
        .iter()
        .filter_map(|raw| Some(manifest::of_file(raw)?.1))
        .collect();
    let installs = install::for_reading(options.nsys_use.as_deref(), &manifests)?;
    let importers = Importers::new(installs, options);
    parallel::for_each(
        "Converting",
        captures,
        options.jobs,
        |raw| single::convert(raw, &importers),
        |raw, result| on_outcome(finish(raw, result)),
    );
    Ok(())
}

/// Deletes the raw capture if it may go, and updates its manifest. This runs on one thread, since
/// several captures can share a manifest.
fn finish(raw: &Path, converted: Result<Option<String>, String>) -> Outcome<'_> {
    let (report, reason_to_keep) = match converted {
        Ok(reason_to_keep) => {
            let delete = || fs::remove_file(raw).err().map(|error| format!("{error}."));
            (Ok(files::report_of(raw)), reason_to_keep.or_else(delete))
        }
        Err(reason) => (Err(reason), None),
    };
    Outcome {
        raw,
        report,
        reason_to_keep: reason_to_keep.filter(|_| raw.exists()),
        manifest_error: manifests::update(raw).err(),
    }
}
