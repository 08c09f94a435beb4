//! `slurm-nsys selftest`: profiles a known workload through Slurm, and checks the reports. See
//! docs/selftest.md.
//!
//! [`steps`] runs the job and writes a [`record`]. [`checks`] then judges that record and the
//! reports, which needs no Slurm and no GPU.

mod checks;
mod record;
mod steps;

use crate::workload::Work;
use anyhow::{Context, Result, bail};
use checks::{Capture, Check, Evidence, Verdict};
use nix::sys::signal::SigmaskHow;
use record::Record;
use serde::Serialize;
use slurm_nsys_analysis::children;
use slurm_nsys_analysis::summary::export::Exporter;
use slurm_nsys_analysis::summary::inputs;
use slurm_nsys_protocol::text::clean;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

/// The reports are small, so an export that stalls for this long has hung.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Work in this new folder, and keep it even if all checks pass
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// Run no job, and judge the reports in a folder that an earlier selftest kept
    #[arg(long, value_name = "DIR", conflicts_with = "keep")]
    judge: Option<PathBuf>,
    /// Options for srun, such as --gpus=1, --partition=gpu or --nsys-use=NAME
    #[arg(last = true, value_name = "SRUN_OPTIONS")]
    srun_options: Vec<OsString>,
}

#[derive(Serialize)]
struct Results {
    format_version: u32,
    checks: Vec<Check>,
    versions: Versions,
    job: Option<u32>,
    node: Option<String>,
    /// `None` if the folder was removed.
    folder: Option<String>,
}

#[derive(Serialize)]
struct Versions {
    slurm: Option<String>,
    nsys: Option<String>,
    driver: Option<String>,
    gpu: Option<String>,
}

pub fn run(arguments: &Arguments, workload: PathBuf) -> Result<ExitCode> {
    slurm_nsys_node::sys::heed_children();
    // These wait until the job is given back and the folder is removed.
    let earlier_mask = children::ending_signals().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let mut temporary = None;
    let folder = match (&arguments.judge, &arguments.keep) {
        (Some(kept), _) => kept.clone(),
        (None, Some(new)) => {
            let made = DirBuilder::new().mode(0o700).create(new);
            made.with_context(|| {
                format!(
                    "--keep needs a new folder, and {} cannot be made",
                    new.display()
                )
            })?;
            std::path::absolute(new)?
        }
        (None, None) => {
            let made = children::private_folder(&std::env::current_dir()?, "slurm-nsys-selftest-");
            let made = made.context(
                "run the selftest in a folder that you can write and that the nodes share",
            )?;
            temporary.insert(made).path().into()
        }
    };
    if arguments.judge.is_none() {
        let steps = steps::Steps::new(workload, &folder, &arguments.srun_options)?;
        steps.run()?;
        if steps.is_interrupted() {
            drop(temporary);
            earlier_mask.thread_set_mask()?;
            bail!("the selftest was interrupted");
        }
    }

    children::clean_up_on_signal()?;
    let evidence = gather(&folder, nsys_use(&arguments.srun_options))?;
    let checks = checks::run(&evidence);
    let has_failed = checks.iter().any(|check| check.result == Verdict::Failed);
    if let Some(temporary) = &mut temporary {
        temporary.disable_cleanup(has_failed);
    }
    let kept = (has_failed || temporary.is_none()).then_some(folder.as_path());
    let results = Results::new(checks, &evidence, kept);
    let text = if arguments.json {
        serde_json::to_string_pretty(&results)? + "\n"
    } else {
        results.text()
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            bail!("cannot print the results: {error}")
        }
        _ => Ok(ExitCode::from(u8::from(has_failed))),
    }
}

/// The value of the last `--nsys-use` among the options of srun.
fn nsys_use(options: &[OsString]) -> Option<&str> {
    let words: Vec<&str> = options.iter().filter_map(|word| word.to_str()).collect();
    (0..words.len())
        .rev()
        .find_map(|at| match words[at].strip_prefix("--nsys-use")? {
            "" => words.get(at + 1).copied(),
            rest => rest.strip_prefix('='),
        })
}

/// Reads the record, and each step's report as `summary` would.
fn gather(folder: &Path, nsys_use: Option<&str>) -> Result<Evidence> {
    let record = Record::load(folder)?;
    let manifests: BTreeMap<_, _> = Work::ALL
        .into_iter()
        .filter_map(|work| Some((work, steps::manifest_of(folder, work)?)))
        .collect();
    // The nsys that the steps used may be on the compute nodes alone.
    let exporter = Exporter::new(nsys_use, manifests.values(), EXPORT_TIMEOUT)
        .or_else(|_| Exporter::new(None, manifests.values(), EXPORT_TIMEOUT))?
        .without_cache();
    let digest = |work: Work| {
        let found =
            inputs::find(&[folder.join(work.name())]).map_err(|error| format!("{error:#}"))?;
        let rank = found.ranks.into_iter().next().unwrap_or_default();
        exporter.digest(
            rank.captures
                .first()
                .ok_or(rank.trouble.unwrap_or_default())?,
        )
    };
    let captures = manifests.into_iter().map(|(work, manifest)| {
        (
            work,
            Capture {
                manifest,
                digest: digest(work),
            },
        )
    });
    Ok(Evidence {
        record,
        captures: captures.collect(),
    })
}

impl Results {
    fn new(checks: Vec<Check>, evidence: &Evidence, folder: Option<&Path>) -> Results {
        let Evidence { record, captures } = evidence;
        let (allocation, node) = (record.allocation.as_ref().ok(), record.before.as_ref().ok());
        let used_gpu = record
            .steps
            .values()
            .flatten()
            .find_map(|done| done.cuda.clone().ok());
        let versions = Versions {
            slurm: record.slurm.clone(),
            nsys: captures
                .values()
                .find_map(|capture| Some(capture.manifest.nsys.as_ref()?.version.clone())),
            driver: node.and_then(|node| node.driver.clone()),
            gpu: used_gpu.or_else(|| node?.gpu.clone()),
        };
        Results {
            format_version: 1,
            checks,
            versions,
            job: allocation.map(|allocation| allocation.job),
            node: allocation.map(|allocation| allocation.node.clone()),
            folder: folder.map(|folder| folder.display().to_string()),
        }
    }

    fn text(&self) -> String {
        let count = |verdict| {
            self.checks
                .iter()
                .filter(|check| check.result == verdict)
                .count()
        };
        let [passed, failed, skipped] =
            [Verdict::Passed, Verdict::Failed, Verdict::Skipped].map(count);
        let place = self
            .node
            .as_ref()
            .zip(self.job)
            .map_or("No job".into(), |(node, job)| format!("{node}, job {job}"));
        let Versions {
            slurm,
            nsys,
            driver,
            gpu,
        } = &self.versions;
        let [slurm, nsys, driver, gpu] =
            [slurm, nsys, driver, gpu].map(|version| version.as_deref().unwrap_or("none"));
        let mut lines = vec![
            format!("{place}: {passed} passed, {failed} failed, {skipped} skipped."),
            format!("Slurm {slurm}, nsys {nsys}, driver {driver}, GPU {gpu}"),
            String::new(),
        ];
        for Check { id, result, detail } in &self.checks {
            lines.push(format!(
                "{:8} {id:21} {detail}",
                format!("{result:?}").to_lowercase()
            ));
        }
        if let Some(folder) = &self.folder {
            lines.extend([
                String::new(),
                format!("The steps' logs and reports are in {folder}"),
            ]);
        }
        lines.iter().map(|line| clean(line, 5000) + "\n").collect()
    }
}
