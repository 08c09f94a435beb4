//! `slurm-nsys convert`: turns raw captures into reports beside them. See docs/reports.md.

pub mod importer;
mod manifests;

use crate::{children, parallel};
use anyhow::{Context, Result, ensure};
use importer::{Converted, Failure, Importers};
use nix::unistd::geteuid;
use slurm_nsys_job::manifest::{self, Manifest};
use slurm_nsys_node::nsys::{install, report_file};
use slurm_nsys_protocol::text::clean;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use tempfile::TempPath;

#[derive(clap::Args)]
pub struct Arguments {
    /// Report folders, or .qdstrm files
    #[arg(required = true, value_name = "DIR|FILE")]
    paths: Vec<PathBuf>,
    /// Captures to convert at once [default: one for each CPU, at most 8]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The nsys whose importer converts [default: one of the release that made the capture]
    #[arg(long, value_name = "NAME|PATH")]
    nsys_use: Option<String>,
    /// Give up on a conversion that makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value_t = children::DEFAULT_TIMEOUT)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let captures = raw_captures(&arguments.paths)?;
    let makers: Vec<Manifest> = captures
        .iter()
        .filter_map(|raw| Some(manifest::of_file(raw)?.1))
        .collect();
    let installs = install::for_reading(arguments.nsys_use.as_deref(), &makers)?;
    let importers = Importers::new(
        installs,
        arguments.nsys_use.is_some(),
        Duration::from_secs(arguments.timeout),
    );
    children::clean_up_on_signal()?;

    let mut has_failed = false;
    let finish = |raw: &PathBuf, result: Result<Option<String>, String>| {
        let result = result.map(|reason_to_keep| delete_or_keep(raw, reason_to_keep));
        if let Err(error) = manifests::update(raw) {
            has_failed = true;
            complain(raw, &format!("its manifest was not updated: {error:#}."));
        }
        match result {
            Ok(()) => drop(writeln!(io::stdout(), "{}", shown(&report_of(raw)))),
            Err(reason) => {
                has_failed = true;
                complain(raw, &format!("not converted: {reason}"));
            }
        }
    };
    parallel::for_each(
        "Converting",
        &captures,
        arguments.jobs,
        |raw| convert(raw, &importers),
        finish,
    );
    Ok(ExitCode::from(u8::from(has_failed)))
}

fn shown(path: &Path) -> String {
    clean(&path.to_string_lossy(), 4096)
}

fn complain(raw: &Path, text: &str) {
    let _ = writeln!(
        io::stderr(),
        "slurm-nsys: {}: {}",
        shown(raw),
        clean(text, 2000)
    );
}

fn report_of(raw: &Path) -> PathBuf {
    raw.with_extension("nsys-rep")
}

/// Where a report goes that is not known to be whole.
fn partial_of(raw: &Path) -> PathBuf {
    raw.with_extension("nsys-rep.partial")
}

/// The raw captures that the paths name, each once.
fn raw_captures(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let is_raw = |file: &PathBuf| {
        file.extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("qdstrm"))
    };
    let mut found = BTreeMap::new();
    for path in paths {
        let cannot = || format!("cannot read {}", shown(path));
        let files: Vec<PathBuf> = match fs::metadata(path).with_context(cannot)?.is_dir() {
            true => fs::read_dir(path)
                .with_context(cannot)?
                .flatten()
                .map(|entry| entry.path())
                .collect(),
            false => vec![path.clone()],
        };
        // `convert DIR/*` also names the other files of a step, and a second run finds only those.
        let is_of_a_step = |file: &PathBuf| {
            report_file::is_whole_report(file) || manifest::of_file(file).is_some()
        };
        ensure!(
            files.iter().any(|file| is_raw(file) || is_of_a_step(file)),
            "found no raw capture in {}. Name .qdstrm files, or the folder from the job's line \
             'nsys: reports go to'.",
            shown(path)
        );
        found.extend(
            files
                .into_iter()
                .filter(is_raw)
                .map(|file| (file.canonicalize().unwrap_or(file.clone()), file)),
        );
    }
    if found.is_empty() {
        eprintln!("slurm-nsys: there is no raw capture to convert.");
    }
    Ok(found.into_values().collect())
}

/// Puts the report beside the raw capture. Gives the reason for keeping the raw capture, if there
/// is one.
fn convert(raw: &Path, importers: &Importers) -> Result<Option<String>, String> {
    let (report, partial) = (report_of(raw), partial_of(raw));
    let was_there = || {
        Ok(Some(format!(
            "{} was there already. Remove that to convert again.",
            shown(&report)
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
    let work = children::private_folder(beside, ".nsys-convert-").map_err(cannot_write)?;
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
                shown(partial)
            ));
        }
        Err(failure) => return Err(failure.reason),
    };
    // An nsys that hung or was killed can have left half a report under the name that we need.
    let is_half = report.symlink_metadata().is_ok() && !report_file::is_whole_report(report);
    if is_half && rename_no_clobber(report, partial).is_err() {
        return Err(format!(
            "{} is in the way, and is no whole report. Remove it.",
            shown(report)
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

/// Deletes a raw capture whose report is in place, unless there is a reason to keep it.
fn delete_or_keep(raw: &Path, reason_to_keep: Option<String>) {
    let kept =
        reason_to_keep.or_else(|| fs::remove_file(raw).err().map(|error| format!("{error}.")));
    if let Some(reason) = kept.filter(|_| raw.exists()) {
        complain(raw, &format!("it has a report, and is kept: {reason}"));
    }
}
