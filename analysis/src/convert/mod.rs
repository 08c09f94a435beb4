//! Turns raw captures into reports beside them, as docs/reports.md describes it.

mod files;
pub(crate) mod importer;
mod manifests;
mod single;

pub use files::find_raw_captures;

use crate::engine::{Engine, Work};
use crate::options::Options;
use importer::Importers;
use serde::{Deserialize, Serialize};
use slurm_nsys_job::manifest::{self, Manifest};
use slurm_nsys_node::nsys::{install, report_file};
use std::collections::BTreeMap;
use std::ffi::OsString;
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

/// Seconds that an importer takes for each megabyte of a raw capture, and to start.
const SECONDS_FOR_A_RAW_MB: f64 = 0.1;
const SECONDS_TO_START: f64 = 0.3;

/// The work of converting the raw capture at this path.
#[derive(Serialize, Deserialize)]
pub struct Conversion(OsString);

impl Conversion {
    fn raw(&self) -> &Path {
        self.0.as_ref()
    }
}

impl Work for Conversion {
    const NAME: &'static str = "convert";
    const TITLE: &'static str = "Converting";
    type Tools = Importers;
    /// The reason to keep the raw capture, if there is one.
    type Output = Option<String>;

    fn tools(options: &Options, manifests: &[Manifest]) -> anyhow::Result<Importers> {
        let installs = install::for_reading(options.nsys_use.as_deref(), manifests)?;
        Ok(Importers::new(installs, options))
    }

    fn files(&self) -> Vec<&Path> {
        vec![self.raw()]
    }

    fn settings(&self) -> String {
        String::new()
    }

    fn seconds(&self, _: &Importers) -> f64 {
        let bytes = self.raw().metadata().map_or(0, |file| file.len());
        SECONDS_TO_START + bytes as f64 / 1e6 * SECONDS_FOR_A_RAW_MB
    }

    fn run(&self, importers: &Importers, _: &Path) -> Result<Option<String>, String> {
        single::convert(self.raw(), importers)
    }

    /// The raw capture is deleted on the strength of this, so its report must still be there.
    fn can_reuse(&self, _: &Option<String>, _: &Path) -> bool {
        report_file::is_whole_report(&files::report_of(self.raw()))
    }
}

/// Converts the raw captures in parallel, and deletes each one that is no longer needed. Calls
/// `on_outcome` on this thread, in the order of the captures.
///
/// Call [`crate::cleanup::clean_up_on_signal`] first.
pub fn convert_all(
    captures: &[PathBuf],
    engine: &Engine,
    mut on_outcome: impl FnMut(Outcome),
) -> anyhow::Result<()> {
    let manifests: Vec<Manifest> = captures
        .iter()
        .filter_map(|raw| Some(manifest::of_file(raw)?.1))
        .collect();
    let items = Vec::from_iter(captures.iter().map(|raw| Conversion(raw.into())));
    let (mut waiting, mut next) = (BTreeMap::new(), 0);
    engine.for_each(&items, manifests.iter(), Path::new(""), |index, result| {
        waiting.insert(index, finish(&captures[index], result));
        while let Some(outcome) = waiting.remove(&next) {
            on_outcome(outcome);
            next += 1;
        }
    })?;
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
