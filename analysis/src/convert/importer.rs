//! Runs the `QdstrmImporter` that fits a raw capture.
//!
//! An importer of another release does not refuse a capture. It may drop events and still save a
//! report, so the releases are compared first.

use crate::options::Options;
use crate::tool;
use slurm_nsys_node::nsys::install;
use slurm_nsys_node::nsys::report_file::{self, Maker, Version};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

/// A shorter build id could occur in any version string by chance.
const MIN_BUILD_ID: usize = 7;

struct Importer {
    path: PathBuf,
    /// The version of the nsys beside the importer, if there is one. The importer itself prints
    /// only its build id.
    version: Option<Version>,
    build_id: Option<String>,
}

/// Says how well an importer fits a raw capture. A better fit compares as less.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    SameBuild,
    SameRelease,
    Unknown,
    Other(Version),
}

impl Importer {
    fn fit(&self, maker: &Maker) -> Fit {
        // Debian keeps the importer apart from nsys, whose full version then holds the build id.
        // The id of 2022.4 is a commit hash, which the version abbreviates.
        let short_id = maker
            .full_version
            .split_once('-')
            .map(|(_, id)| id)
            .filter(|id| id.len() >= MIN_BUILD_ID);
        let is_the_makers = |id: &String| {
            maker.full_version.contains(id) || short_id.is_some_and(|short| id.starts_with(short))
        };
        let has_build_id = self.build_id.as_ref().is_some_and(is_the_makers);
        match self.version {
            version if has_build_id || version == Some(maker.version) => Fit::SameBuild,
            Some(own) if own.release() == maker.version.release() => Fit::SameRelease,
            Some(own) => Fit::Other(own),
            None => Fit::Unknown,
        }
    }
}

/// The importers on this machine. Many threads can share them.
pub struct Importers {
    installs: Vec<PathBuf>,
    /// The user has chosen the install, so its importer is tried whatever its release is.
    is_chosen: bool,
    timeout: Duration,
    /// The importers are looked for when the first capture needs one.
    found: OnceLock<Vec<Importer>>,
}

pub struct Converted {
    pub report: PathBuf,
    /// This is set if the report may lack events that the raw capture has, and says why.
    pub doubt: Option<String>,
}

pub struct Failure {
    /// The message for the user, with the cause and the fix.
    pub reason: String,
    /// A report that the importer saved although it met errors.
    pub partial: Option<PathBuf>,
}

impl From<String> for Failure {
    fn from(reason: String) -> Failure {
        Failure {
            reason,
            partial: None,
        }
    }
}

impl Importers {
    pub fn new(installs: Vec<PathBuf>, options: &Options) -> Importers {
        Importers {
            installs,
            is_chosen: options.nsys_use.is_some(),
            timeout: options.timeout,
            found: OnceLock::new(),
        }
    }

    /// Converts a raw capture into `directory`, which must be private and empty. It tries each
    /// usable importer, the best fit first, and leaves the raw capture as it is.
    pub fn convert(&self, raw: &Path, directory: &Path) -> Result<Converted, Failure> {
        let maker = report_file::check_raw(raw)?;
        let (all, made_by) = (
            self.found.get_or_init(|| self.find(directory)),
            maker.version,
        );
        let mut usable: Vec<(Fit, &Importer)> = all
            .iter()
            .map(|importer| (importer.fit(&maker), importer))
            .collect();
        usable.retain(|(fit, _)| self.is_chosen || *fit <= Fit::Unknown);
        usable.sort_by_key(|(fit, _)| *fit);

        let mut first_failure = None;
        for (number, (fit, importer)) in usable.into_iter().enumerate() {
            let doubt = match fit {
                Fit::SameBuild | Fit::SameRelease => None,
                Fit::Unknown => Some(format!(
                    "{} is not known to be of that release",
                    importer.path.display()
                )),
                Fit::Other(own) => Some(format!("the importer is that of {own}")),
            };
            let doubt = doubt.map(|why| format!("it was made by nsys {made_by}, and {why}."));
            match self.import(importer, raw, &directory.join(number.to_string())) {
                Ok(report) => return Ok(Converted { report, doubt }),
                Err(mut failure) => {
                    if fit != Fit::SameBuild {
                        failure.reason += &format!(" {}", advice_to_use(made_by));
                        failure.partial = None;
                    }
                    first_failure.get_or_insert(failure);
                }
            }
        }
        Err(first_failure.unwrap_or_else(|| none_fits(all, made_by).into()))
    }

    fn find(&self, directory: &Path) -> Vec<Importer> {
        let on_path =
            slurm_nsys_node::paths::on_path(install::IMPORTER).filter(|_| !self.is_chosen);
        let paths = self
            .installs
            .iter()
            .filter_map(|nsys| install::importer(nsys))
            .chain(on_path);
        let importer = |path: PathBuf| {
            let version = install::nsys_beside(&path)
                .and_then(|nsys| tool::version_of(&nsys, directory, self.timeout));
            let answer = tool::output_of(
                Command::new(&path).arg("--build-id"),
                directory,
                self.timeout,
            );
            let build_id = answer
                .map(|id| id.trim().to_owned())
                .filter(|id| id.len() >= MIN_BUILD_ID);
            Importer {
                path,
                version,
                build_id,
            }
        };
        slurm_nsys_node::paths::without_repeats(paths)
            .into_iter()
            .map(importer)
            .collect()
    }

    fn import(
        &self,
        importer: &Importer,
        raw: &Path,
        directory: &Path,
    ) -> Result<PathBuf, Failure> {
        // The importer gets a copy, since it writes into its input and could spoil it if it is
        // killed.
        let (input, report, log) = (
            directory.join("raw.qdstrm"),
            directory.join("report.nsys-rep"),
            directory.join("log"),
        );
        let copied = fs::create_dir(directory)
            .and_then(|()| io::copy(&mut File::open(raw)?, &mut File::create(&input)?));
        copied.map_err(|error| {
            format!(
                "cannot copy it into {}: {error}. Make room there.",
                directory.display()
            )
        })?;
        let mut command = Command::new(&importer.path);
        command.args(["-i", "raw.qdstrm", "-o", "report.nsys-rep"]);
        let ended = tool::run(&mut command, directory, &log, self.timeout);
        let (name, is_whole) = (
            importer.path.display(),
            report_file::is_whole_report(&report),
        );
        let reason = match ended {
            Ok(Some(status)) if status.success() && is_whole => return Ok(report),
            _ if tool::is_disk_full(directory) => {
                format!(
                    "the file system of {} is full. Make room there.",
                    directory.display()
                )
            }
            Ok(Some(status)) if status.success() => format!("{name} left no whole report."),
            Ok(Some(status)) => match tool::error_in_log(&log) {
                Some(error) => format!("{name} failed ({status}, \"{error}\")."),
                None => format!("{name} failed ({status})."),
            },
            Ok(None) => format!(
                "{name} made no progress for {} s. Raise --timeout.",
                self.timeout.as_secs()
            ),
            Err(error) => format!("cannot run {name}: {error}."),
        };
        Err(Failure {
            reason,
            partial: is_whole.then_some(report),
        })
    }
}

fn advice_to_use(made_by: Version) -> String {
    format!(
        "It was made by nsys {made_by}: load a whole install of that release, or pass \
         --nsys-use=PATH."
    )
}

fn none_fits(all: &[Importer], made_by: Version) -> String {
    let others: Vec<String> = all
        .iter()
        .filter_map(|importer| Some(importer.version?.to_string()))
        .collect();
    let cause = match others.is_empty() {
        true => format!(
            "no {} was found beside an nsys here, or on PATH.",
            install::IMPORTER
        ),
        false => format!(
            "the {} here is that of nsys {}.",
            install::IMPORTER,
            others.join(" or ")
        ),
    };
    format!("{cause} {}", advice_to_use(made_by))
}
