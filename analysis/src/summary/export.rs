//! Gets a digest from a capture: from its SQLite file, from the cache, or by `nsys export`.
//! A raw capture is first converted in scratch.

use super::cache::{Cache, Key};
use super::digest::Digest;
use super::inputs::Capture;
use super::read;
use crate::children;
use crate::convert::importer::{Converted, Failure, Importers};
use slurm_nsys_job::manifest::Manifest;
use slurm_nsys_node::nsys::install;
use slurm_nsys_node::nsys::report_file::{self, Format};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;
use tempfile::TempDir;

const NO_NSYS: &str =
    "there is no nsys here to export it. Load its module, or pass --nsys-use=PATH.";

pub struct Exporter {
    /// Most preferred first.
    installs: Vec<PathBuf>,
    importers: Importers,
    site_scratch: Option<PathBuf>,
    /// Opened when first needed.
    cache: OnceLock<Result<Cache, String>>,
    keeps_digests: bool,
    patience: Duration,
}

impl Exporter {
    /// `manifests` are those of the reports to read. Call [`children::clean_up_on_signal`] before
    /// any is read.
    pub fn new<'a>(
        wanted: Option<&str>,
        manifests: impl IntoIterator<Item = &'a Manifest>,
        patience: Duration,
    ) -> anyhow::Result<Exporter> {
        let installs = install::for_reading(wanted, manifests)?;
        let importers = Importers::new(installs.clone(), wanted.is_some(), patience);
        let site_scratch = install::site_policy()
            .defaults
            .scratch
            .as_ref()
            .map(|site| site.path().into());
        Ok(Exporter {
            installs,
            importers,
            site_scratch,
            cache: OnceLock::new(),
            keeps_digests: true,
            patience,
        })
    }

    /// For reports that are read only once. Nothing then stays in scratch.
    pub fn without_cache(self) -> Exporter {
        Exporter {
            keeps_digests: false,
            ..self
        }
    }

    fn cache(&self) -> Result<&Cache, String> {
        self.cache
            .get_or_init(|| Cache::open(self.site_scratch.as_deref(), self.keeps_digests))
            .as_ref()
            .map_err(String::clone)
    }

    /// Like `nsys stats`, it takes the SQLite file beside a report unless that is the older of the
    /// two.
    pub fn digest(&self, capture: &Capture) -> Result<Digest, String> {
        if let Some(raw) = capture.to_convert() {
            return self.converted(raw);
        }
        let Some(report) = &capture.report else {
            return read::database(capture.path());
        };
        let changed = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        let (fresh, stale) = match capture.database.as_deref() {
            Some(database) if changed(database) >= changed(report) => (Some(database), None),
            other => (None, other),
        };
        let mut digest = match fresh.and_then(|database| read::database(database).ok()) {
            Some(digest) => digest,
            None => self.exported(report).or_else(|reason| {
                // A copy of the two files can have either as the older.
                let mut digest = stale
                    .and_then(|database| read::database(database).ok())
                    .ok_or(&reason)?;
                digest.caveats.push(format!(
                    "an SQLite file was read though it is older than its report, as {reason}"
                ));
                Ok::<_, String>(digest)
            })?,
        };
        if digest.diagnostics.is_none() {
            match self.diagnostics(report) {
                Ok(diagnostics) => digest.diagnostics = Some(diagnostics),
                Err(reason) => digest
                    .caveats
                    .push(format!("the report's own warnings were not read: {reason}")),
            }
        }
        Ok(digest)
    }

    /// The report is made in scratch, and goes with it.
    fn converted(&self, raw: &Path) -> Result<Digest, String> {
        let (cache, key) = (
            self.cache()?,
            Key::new("raw", raw).map_err(|error| format!("{error}."))?,
        );
        if let Some(known) = cache.get(&key) {
            return Ok(known);
        }
        let folder = TempDir::new_in(cache.work.path())
            .map_err(|error| scratch_failed(cache.work.path(), &error))?;
        let (report, doubt) = match self.importers.convert(raw, folder.path()) {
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
        let mut digest = self.digest(&Capture {
            report: Some(report),
            ..Capture::default()
        })?;
        match doubt {
            Some(doubt) => digest
                .caveats
                .push(format!("events of a raw capture may be missing: {doubt}")),
            None => drop(cache.put(&key, &digest)),
        }
        Ok(digest)
    }

    fn exported(&self, report: &Path) -> Result<Digest, String> {
        self.through("sqlite", report, read::database)
    }

    /// The SQLite export of nsys 2023.4 and earlier leaves them out.
    fn diagnostics(&self, report: &Path) -> Result<Vec<String>, String> {
        self.through("text", report, |text| {
            read::diagnostics::in_text(text).map_err(|error| format!("{error}."))
        })
    }

    /// What `read` makes of the report's export of this type.
    fn through<T>(
        &self,
        kind: &str,
        report: &Path,
        read: impl Fn(&Path) -> Result<T, String>,
    ) -> Result<T, String>
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
    {
        report_file::ensure_format(report, Format::Report)?;
        let (cache, key) = (
            self.cache()?,
            Key::new(kind, report).map_err(|error| format!("{error}."))?,
        );
        if let Some(known) = cache.get(&key) {
            return Ok(known);
        }
        let mut first_failure = None;
        for nsys in &self.installs {
            let folder = TempDir::new_in(cache.work.path())
                .map_err(|error| scratch_failed(cache.work.path(), &error))?;
            match self
                .export(nsys, kind, report, folder.path())
                .and_then(|export| read(&export))
            {
                Ok(value) => {
                    cache.put(&key, &value);
                    return Ok(value);
                }
                Err(reason) => first_failure = first_failure.or(Some(reason)),
            }
        }
        Err(first_failure.unwrap_or(NO_NSYS.into()))
    }

    fn export(
        &self,
        nsys: &Path,
        kind: &str,
        report: &Path,
        folder: &Path,
    ) -> Result<PathBuf, String> {
        // Under our own names, nsys finds nothing in them to expand, to refuse or to take for a
        // flag.
        let (input, output, log) = (
            folder.join("report.nsys-rep"),
            folder.join("export.out"),
            folder.join("log"),
        );
        let linked = report
            .canonicalize()
            .and_then(|real| std::os::unix::fs::symlink(real, &input));
        linked.map_err(|error| scratch_failed(folder, &error))?;
        let mut command = Command::new(nsys);
        command.args([
            "export",
            &format!("--type={kind}"),
            "--output=export.out",
            "report.nsys-rep",
        ]);
        let ended = children::run(&mut command, folder, &log, self.patience);
        match ended {
            // nsys does not always notice a full disk.
            _ if children::is_out_of_room(folder) => Err(scratch_failed(folder, &"it is full")),
            Ok(Some(status)) if status.success() && output.is_file() => Ok(output),
            Ok(Some(status)) => {
                let words = children::complaint(&log).unwrap_or(status.to_string());
                Err(self.explain(nsys, report, folder, &words))
            }
            Ok(None) => Err(format!(
                "{} made no progress for {} s. Choose another with --nsys-use, or raise \
                 --timeout.",
                nsys.display(),
                self.patience.as_secs()
            )),
            Err(error) => Err(format!(
                "cannot run {}: {error}. Choose another with --nsys-use.",
                nsys.display()
            )),
        }
    }

    fn explain(&self, nsys: &Path, report: &Path, folder: &Path, words: &str) -> String {
        if report_file::is_cut_short(report) {
            return "it is corrupt: its end is missing. Copy it again, or profile again.".into();
        }
        match (
            report_file::made_by(report),
            children::version_of(nsys, folder, self.patience),
        ) {
            (Some(maker), Some(own)) if maker > own => format!(
                "it was made by nsys {maker}, which is newer than the {own} at {}. Pass \
                 --nsys-use with that release or a later one.",
                nsys.display()
            ),
            (_, Some(_)) => format!(
                "it seems corrupt: {} cannot export it (\"{words}\").",
                nsys.display()
            ),
            (_, None) => format!(
                "{} does not work (\"{words}\"). Choose another with --nsys-use.",
                nsys.display()
            ),
        }
    }
}

fn scratch_failed(folder: &Path, error: &dyn std::fmt::Display) -> String {
    let base = folder.ancestors().find(|path| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"nsys-export-"))
    });
    let base = base.and_then(Path::parent).unwrap_or(folder);
    format!(
        "cannot export into {}: {error}. Set TMPDIR to a folder with room, or lower --jobs.",
        base.display()
    )
}
