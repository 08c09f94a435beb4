//! Gives an analysis the SQLite database of a capture, whichever files the capture has.
//!
//! An existing export is read in place. A report is exported into scratch, and a raw capture is
//! first converted there. The export is deleted as soon as it has been read, and only the result of
//! the analysis is cached. Each error here is a message that is meant to follow the file's name.

mod cache;
mod extract;
mod limits;
mod nsys;

pub use extract::Extract;

use crate::convert::importer::{Converted, Failure, Importers};
use crate::input::Capture;
use crate::options::Options;
use crate::read::{self, Database};
use cache::{Cache, Key};
use nsys::Export;
use serde::Serialize;
use serde::de::DeserializeOwned;
use slurm_nsys_job::manifest::Manifest;
use slurm_nsys_node::files::changed;
use slurm_nsys_node::nsys::install;
use slurm_nsys_node::nsys::report_file::{self, Format};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

const NO_NSYS: &str =
    "there is no nsys here to export it. Load its module, or pass --nsys-use=PATH.";

/// Seconds for each megabyte of a report, of a raw capture and of an export, and for each run of
/// nsys. They follow from the times and sizes in docs/cost.md.
const SECONDS_FOR_A_REPORT_MB: f64 = 0.5;
const SECONDS_FOR_A_RAW_MB: f64 = 0.3;
const SECONDS_FOR_AN_EXPORT_MB: f64 = 0.01;
const SECONDS_TO_START_NSYS: f64 = 0.3;

fn tag<T: Extract>(settings: &str) -> String {
    format!("{} {settings}", T::CACHE_TAG)
}

/// Guesses from its size how many seconds it takes to get at the events of a capture.
pub fn seconds_to_read(capture: &Capture) -> f64 {
    let megabytes = |file: &Path| file.metadata().map_or(0.0, |file| file.len() as f64 / 1e6);
    match (&capture.database, capture.to_convert()) {
        (Some(export), _) => megabytes(export) * SECONDS_FOR_AN_EXPORT_MB,
        (None, Some(raw)) => SECONDS_TO_START_NSYS + megabytes(raw) * SECONDS_FOR_A_RAW_MB,
        (None, None) => SECONDS_TO_START_NSYS + megabytes(capture.path()) * SECONDS_FOR_A_REPORT_MB,
    }
}

/// Makes a value of an export.
struct Reader<'a, T> {
    /// Tells the cached values of this reader from all others.
    tag: String,
    read: &'a dyn Fn(&Path) -> Result<T, String>,
}

/// Exports captures. Many threads can share one exporter.
pub struct Exporter {
    /// The nsys programs to try, in order.
    installs: Vec<nsys::Install>,
    importers: Importers,
    site_scratch: Option<PathBuf>,
    /// The cache is opened on first use, since existing exports need no scratch.
    cache: OnceLock<Result<Cache, String>>,
    keeps_results: bool,
    timeout: Duration,
}

impl Exporter {
    /// Finds the nsys installs that can read the reports of these manifests.
    ///
    /// Call [`crate::cleanup::clean_up_on_signal`] before the first export.
    pub fn new<'a>(
        options: &Options,
        manifests: impl IntoIterator<Item = &'a Manifest>,
    ) -> anyhow::Result<Exporter> {
        let installs = install::for_reading(options.nsys_use.as_deref(), manifests)?;
        let policy = install::site_policy();
        Ok(Exporter {
            importers: Importers::new(installs.clone(), options),
            installs: installs.into_iter().map(nsys::Install::new).collect(),
            site_scratch: policy
                .defaults
                .scratch
                .as_ref()
                .map(|site| site.path().into()),
            cache: OnceLock::new(),
            keeps_results: true,
            timeout: options.timeout,
        })
    }

    /// Makes the exporter leave nothing in scratch, which suits reports that are read only once.
    pub fn without_cache(self) -> Exporter {
        Exporter {
            keeps_results: false,
            ..self
        }
    }

    /// Returns what `extract` makes of the capture's database.
    ///
    /// `extract` is not called if its result is in the cache. If it fails, it may be called again
    /// with another database of the same capture. `settings` must name all else that the result
    /// depends on.
    pub fn with_export<T: Extract>(
        &self,
        capture: &Capture,
        settings: &str,
        extract: impl Fn(&Database) -> read::Result<T>,
    ) -> Result<T, String> {
        let read = |path: &Path| {
            let extracted = Database::open(path).and_then(|database| extract(&database));
            extracted.map_err(|error| error.to_string())
        };
        let reader = Reader {
            tag: tag::<T>(settings),
            read: &read,
        };
        match (capture.to_convert(), &capture.report) {
            (Some(raw), _) => self.read_raw(raw, &reader),
            (None, Some(report)) => self.read_report(report, capture.database.as_deref(), &reader),
            (None, None) => read(capture.path()),
        }
    }

    /// Tells whether [`Exporter::with_export`] would find its result in the cache.
    pub fn has_cached<T: Extract>(&self, capture: &Capture, settings: &str) -> bool {
        let format = match capture.to_convert() {
            Some(_) => "raw".into(),
            None => format!("{:?}", Export::UsedTables),
        };
        let key = Key::new(&tag::<T>(settings), &format, capture.path());
        capture.database.is_none()
            && key.is_ok_and(|key| self.cache().is_ok_and(|cache| cache.has(&key)))
    }

    fn cache(&self) -> Result<&Cache, String> {
        let open = || Cache::open(self.site_scratch.as_deref(), self.keeps_results);
        self.cache.get_or_init(open).as_ref().map_err(String::clone)
    }

    /// Converts a raw capture into a temporary report, and reads that.
    fn read_raw<T: Extract>(&self, raw: &Path, reader: &Reader<T>) -> Result<T, String> {
        let (cache, key) = (self.cache()?, Key::new(&reader.tag, "raw", raw)?);
        if let Some(cached) = cache.get(&key) {
            return Ok(cached);
        }
        let directory = cache.new_work_directory()?;
        let (report, doubt) = match self.importers.convert(raw, directory.path()) {
            Ok(Converted { report, doubt }) => (report, doubt),
            Err(Failure {
                reason,
                partial: Some(report),
            }) => (report, Some(reason)),
            Err(Failure { reason, .. }) => {
                return Err(format!(
                    "this raw capture cannot be converted here: {reason}"
                ));
            }
        };
        let mut value = self.read_report(&report, None, reader)?;
        match doubt {
            // The value is not cached, since a better importer may be installed by the next run.
            Some(doubt) => {
                value.add_caveat(format!("events of a raw capture may be missing: {doubt}"))
            }
            None => drop(cache.put(&key, &value)),
        }
        Ok(value)
    }

    fn read_report<T: Extract>(
        &self,
        report: &Path,
        database: Option<&Path>,
        reader: &Reader<T>,
    ) -> Result<T, String> {
        let mut value = self.read_newest(report, database, reader)?;
        // The SQLite export of nsys 2023.4 and earlier lacks the warnings, but the text export has
        // them.
        if value.lacks_diagnostics() {
            let read_text =
                |text: &Path| read::diagnostics::in_text(text).map_err(|error| format!("{error}."));
            let reader = Reader {
                tag: T::CACHE_TAG.into(),
                read: &read_text,
            };
            match self.export_and_read(Export::Text, report, &reader) {
                Ok(diagnostics) => value.set_diagnostics(diagnostics),
                Err(reason) => {
                    value.add_caveat(format!("the report's own warnings were not read: {reason}"))
                }
            }
        }
        Ok(value)
    }

    /// Reads the SQLite file beside a report unless the report is newer, as `nsys stats` does.
    /// Otherwise it exports the report.
    fn read_newest<T: Extract>(
        &self,
        report: &Path,
        database: Option<&Path>,
        reader: &Reader<T>,
    ) -> Result<T, String> {
        let (fresh, stale) = match database {
            Some(database) if changed(database) >= changed(report) => (Some(database), None),
            other => (None, other),
        };
        if let Some(Ok(value)) = fresh.map(reader.read) {
            return Ok(value);
        }
        self.export_and_read(Export::UsedTables, report, reader)
            .and_then(|value| match value.needs_all_tables() {
                true => self.export_and_read(Export::AllTables, report, reader),
                false => Ok(value),
            })
            .or_else(|reason| {
                // After the two files have been copied, either can be the older one.
                let Some(Ok(mut value)) = stale.map(reader.read) else {
                    return Err(reason);
                };
                value.add_caveat(format!(
                    "an SQLite file was read though it is older than its report, as {reason}"
                ));
                Ok(value)
            })
    }

    /// Exports the report with each nsys in turn, until the reader accepts an export. Caches the
    /// result.
    fn export_and_read<T: Serialize + DeserializeOwned>(
        &self,
        export: Export,
        report: &Path,
        reader: &Reader<T>,
    ) -> Result<T, String> {
        report_file::ensure_format(report, Format::Report)?;
        let (cache, key) = (
            self.cache()?,
            Key::new(&reader.tag, &format!("{export:?}"), report)?,
        );
        if let Some(cached) = cache.get(&key) {
            return Ok(cached);
        }
        let mut first_failure = None;
        for install in &self.installs {
            let directory = cache.new_work_directory()?;
            let attempt = nsys::Attempt {
                install,
                report,
                directory: directory.path(),
                timeout: self.timeout,
            };
            match attempt.export(export).and_then(|path| (reader.read)(&path)) {
                Ok(value) => {
                    cache.put(&key, &value);
                    return Ok(value);
                }
                Err(reason) => first_failure = first_failure.or(Some(reason)),
            }
        }
        Err(first_failure.unwrap_or(NO_NSYS.into()))
    }
}
