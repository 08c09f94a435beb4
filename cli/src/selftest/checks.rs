//! Compares what the reports hold with what the workload is known to have done.
//!
//! A check is skipped if its work fails without a profiler too, or if the node does not allow what
//! it needs. Once it could be tried, anything but the expected result fails it.

use super::evidence::{Capture, Evidence};
use crate::workload::spec::{self, Done, Work};
use serde::Serialize;
use slurm_nsys_analysis::digest::{Digest, Kind, Stat};
use slurm_nsys_job::manifest::Outcome;
use slurm_nsys_protocol::sample::Sample;
use slurm_nsys_protocol::text::clean;
use std::collections::BTreeSet;

/// nsys takes about 500 samples in the workload's CPU time, and fewer where the kernel throttles
/// it.
const MIN_SAMPLES: u64 = 25;
const ASK_THE_DOCTOR: &str = "Run 'srun slurm-nsys doctor' with the same options.";
const TRY_ANOTHER_NSYS: &str =
    "Try a later nsys with -- --nsys-use=PATH, and run 'srun slurm-nsys doctor'.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub struct Check {
    pub id: &'static str,
    pub result: Verdict,
    /// Says what was observed and, unless the check passed, the fix.
    pub detail: String,
}

/// Holds what a check has seen if it passed, and otherwise its verdict and the reason.
type Judged<T = String> = Result<T, (Verdict, String)>;

fn failed<T>(cause: impl AsRef<str>, fix: &str) -> Judged<T> {
    Err((Verdict::Failed, format!("{} {fix}", cause.as_ref())))
}

fn skipped<T>(cause: impl AsRef<str>, fix: &str) -> Judged<T> {
    Err((Verdict::Skipped, format!("{} {fix}", cause.as_ref())))
}

pub fn run(evidence: &Evidence) -> Vec<Check> {
    let judged = [
        ("report", evidence.report()),
        ("nvtx", evidence.nvtx()),
        ("cpu-samples", evidence.cpu_samples()),
        (
            "cuda-kernels",
            evidence.kernels(Work::Whole, "were recorded"),
        ),
        ("cuda-copies", evidence.copies()),
        ("cublas", evidence.cublas()),
        (
            "cuda-api-window",
            evidence.kernels(
                Work::Window,
                "inside the window were recorded, and none outside it",
            ),
        ),
        (
            "cancel-keeps-kernels",
            evidence.kernels(Work::Cancel, "from before SIGTERM were recorded"),
        ),
        ("gpu-metrics", evidence.gpu_metrics()),
        ("node-restored", evidence.node_restored()),
    ];
    let check = |(id, judged): (&'static str, Judged)| {
        let (result, detail) =
            judged.map_or_else(|not_passed| not_passed, |seen| (Verdict::Passed, seen));
        Check {
            id,
            result,
            detail: clean(detail.trim_end(), 3000),
        }
    };
    judged.into_iter().map(check).collect()
}

/// Sums the rows of a table whose names match.
fn sum(digest: &Digest, kind: Kind, matches: impl Fn(&str) -> bool) -> Stat {
    let rows = digest.tables.get(&kind).into_iter().flatten();
    rows.filter(|(name, _)| matches(name))
        .map(|(_, stat)| *stat)
        .sum()
}

impl Capture {
    /// Quotes the job's notices, which name their own causes and fixes. The result is empty if
    /// there are none.
    fn job_said(&self) -> String {
        match self
            .manifest
            .notices_once_converted()
            .into_iter()
            .map(String::from)
            .collect::<Vec<_>>()
            .join(" ")
        {
            warnings if warnings.is_empty() => warnings,
            warnings => format!(" The job said: {warnings}"),
        }
    }

    /// Fails a check, and quotes all that the job and nsys said which may explain the difference.
    fn differs<T>(&self, difference: String) -> Judged<T> {
        let diagnostics = self
            .digest
            .iter()
            .flat_map(|digest| digest.diagnostics.iter().flatten());
        let quoted: String = diagnostics
            .map(|text| format!(" nsys said: \"{}\"", clean(text, 200)))
            .collect();
        failed(
            format!("{difference}{}{quoted}", self.job_said()),
            TRY_ANOTHER_NSYS,
        )
    }
}

impl Evidence {
    /// Returns what a step did and what it left. It fails unless the step did its work and left a
    /// report that can be read.
    fn read(&self, work: Work) -> Judged<(&Done, &Capture, &Digest)> {
        let allocation = self.record.allocation.as_ref().or_else(|why| {
            // The record quotes srun, which names an option that it does not know.
            let fix = match why.contains("--nsys") {
                true => "If srun has no --nsys, 'slurm-nsys doctor' says why.",
                false => "Give the options that a job needs here after --.",
            };
            failed(format!("The job did not start: {why}."), fix)
        })?;
        let (name, node) = (work.name(), &allocation.node);
        let done = match self.record.steps.get(&work) {
            Some(Ok(done)) => done,
            Some(Err(why)) => {
                return failed(format!("The step '{name}' failed: {why}."), ASK_THE_DOCTOR);
            }
            None => {
                return skipped(
                    format!("The selftest ended before its step '{name}'."),
                    "Run it again.",
                );
            }
        };
        let Some(capture) = self.captures.get(&work) else {
            return match allocation.sees_directory {
                true => failed(
                    format!("The step '{name}' left no manifest."),
                    &format!("See {name}.log."),
                ),
                false => failed(
                    format!(
                        "{node} does not see the selftest's folder, and no report arrived in it."
                    ),
                    "Run the selftest in a folder that the nodes share.",
                ),
            };
        };
        match &capture.digest {
            Ok(digest) => Ok((done, capture, digest)),
            Err(why) => failed(
                format!("The step '{name}' has no report to read: {why}"),
                "",
            ),
        }
    }

    /// Reads the first profiled step. If that cannot be read, the check is skipped, since the check
    /// `report` has shown the failure already.
    fn read_first(&self) -> Judged<(&Done, &Capture, &Digest)> {
        self.read(Work::Whole).or_else(|_| {
            skipped(
                "There is no report to read.",
                "Mend the check 'report' first.",
            )
        })
    }

    /// Returns what the workload did without a profiler. The check is skipped unless CUDA worked
    /// then.
    fn baseline(&self) -> Judged<&Done> {
        self.read_first()?;
        match self.record.steps.get(&Work::Plain) {
            Some(Ok(done @ Done { cuda: Ok(_), .. })) => Ok(done),
            Some(Ok(Done { cuda: Err(why), .. })) => skipped(
                format!("CUDA does not work in this job, even without nsys: {why}."),
                &match self
                    .record
                    .before
                    .as_ref()
                    .ok()
                    .and_then(|node| node.gpu.as_ref())
                {
                    Some(gpu) => format!(
                        "NVML does list a GPU ({gpu}). If the job asked for one, as with -- \
                         --gpus=1, check the node's driver and the job's library path."
                    ),
                    None => "Ask for a GPU: slurm-nsys selftest -- --gpus=1".into(),
                },
            ),
            Some(Err(why)) => skipped(
                format!("The workload fails even without nsys: {why}."),
                "See plain.log.",
            ),
            None => skipped(
                "The workload was not run without nsys.",
                "Run the selftest again.",
            ),
        }
    }

    /// Reads a step that uses CUDA, and fails the check if CUDA worked without nsys but not under
    /// it.
    fn read_cuda(&self, work: Work) -> Judged<(&Done, &Capture, &Digest)> {
        self.baseline()?;
        if let (Some(Ok(Done { cuda: Err(why), .. })), Some(capture)) =
            (self.record.steps.get(&work), self.captures.get(&work))
        {
            return capture.differs(format!("CUDA works without nsys, but under it {why}."));
        }
        self.read(work)
    }

    fn report(&self) -> Judged {
        Ok(match self.read(Work::Whole)?.1.manifest.outcome {
            Outcome::Raw => "The step left a raw capture, which converts here. Users need \
                             'slurm-nsys convert'."
                .into(),
            _ => "The step left a report that nsys can export.".into(),
        })
    }

    fn nvtx(&self) -> Judged {
        let (_, capture, digest) = self.read_first()?;
        match sum(digest, Kind::Nvtx, |name| name == spec::RANGE).count {
            count @ spec::RANGES => Ok(format!("All {count} ranges were recorded.")),
            count => capture.differs(format!(
                "The report has {count} ranges, and the workload made {}.",
                spec::RANGES
            )),
        }
    }

    fn cpu_samples(&self) -> Judged {
        let (_, capture, digest) = self.read_first()?;
        if capture
            .manifest
            .granted
            .as_ref()
            .is_none_or(|granted| granted.sample == Sample::None)
        {
            return skipped(
                format!("The step did not sample.{}", capture.job_said()),
                ASK_THE_DOCTOR,
            );
        }
        let count = sum(digest, Kind::CpuFunctions, |name| {
            name.ends_with("(workload)")
        })
        .count;
        let seen = format!(
            "{count} samples fell in {} ms of the workload's CPU time.",
            spec::CPU_TIME.as_millis()
        );
        if count >= MIN_SAMPLES {
            Ok(seen)
        } else {
            capture.differs(format!("Only {seen}"))
        }
    }

    fn kernels(&self, work: Work, success: &str) -> Judged {
        let (_, capture, digest) = self.read_cuda(work)?;
        let count = |kernel: &str| sum(digest, Kind::CudaKernels, |name| name == kernel).count;
        match (count(spec::KERNEL), count(spec::OUTSIDE_KERNEL)) {
            (count @ spec::LAUNCHES, 0) => Ok(format!("All {count} kernels {success}.")),
            (count, 0) => capture.differs(format!(
                "The report has {count} of {} kernels.",
                spec::LAUNCHES
            )),
            (_, outside) => capture.differs(format!(
                "The report has {outside} kernels from outside the window."
            )),
        }
    }

    fn copies(&self) -> Judged {
        let (_, capture, digest) = self.read_cuda(Work::Whole)?;
        let [to_device, to_host] = ["Host-to-Device", "Device-to-Host"].map(|direction| {
            sum(digest, Kind::CudaMemory, |name| {
                name == format!("[CUDA memcpy {direction}]")
            })
            .bytes
        });
        let seen = format!("The report has {to_device} bytes to the GPU and {to_host} back");
        let (sent, fetched) = (spec::BYTES_TO_DEVICE as i64, spec::BYTES_TO_HOST as i64);
        match (to_device, to_host) == (sent, fetched) {
            true => Ok(format!("{seen}, as were copied.")),
            false => capture.differs(format!(
                "{seen}, and the workload copied {sent} and {fetched}."
            )),
        }
    }

    fn cublas(&self) -> Judged {
        if let Some(Err(why)) = &self.baseline()?.cublas {
            let cause = format!("cuBLAS does not work in this job, even without nsys: {why}.");
            return skipped(
                cause,
                "Load a CUDA module, or add its libraries to LD_LIBRARY_PATH.",
            );
        }
        let (done, capture, digest) = self.read_cuda(Work::Cublas)?;
        if let Some(Err(why)) = &done.cublas {
            return capture.differs(format!("cuBLAS works without nsys, but under it {why}."));
        }
        let calls = spec::CUBLAS_CALLS;
        // Some releases of cuBLAS mark the call itself, and others the cublasLt call that it leads
        // to.
        let is_a_product = |name: &str| {
            name.starts_with("cuBLAS:") && (name.contains("gemm") || name.ends_with("Matmul"))
        };
        let ranges = sum(digest, Kind::Nvtx, is_a_product).count;
        // cuBLAS chooses its kernels, and may run several for one call.
        let kernels = sum(digest, Kind::CudaKernels, |name| name != spec::KERNEL).count;
        let seen = format!(
            "The report has {ranges} ranges and {kernels} kernels for {calls} calls of \
             cublasSgemm."
        );
        if ranges >= calls && kernels >= calls {
            Ok(seen)
        } else {
            capture.differs(seen)
        }
    }

    fn gpu_metrics(&self) -> Judged {
        self.baseline()?;
        let granted = |capture: &Capture| {
            capture
                .manifest
                .granted
                .as_ref()
                .map(|granted| granted.gpu_metrics.join(", "))
        };
        if let Some(capture) = self
            .captures
            .get(&Work::Metrics)
            .filter(|capture| granted(capture) == Some(String::new()))
        {
            return skipped(
                format!("The step did not get GPU metrics.{}", capture.job_said()),
                ASK_THE_DOCTOR,
            );
        }
        let (_, capture, digest) = self.read_cuda(Work::Metrics)?;
        let gpus = granted(capture).unwrap_or_default();
        match digest.has_gpu_metrics {
            true => Ok(format!(
                "The report has GPU metrics, which were asked of {gpus}."
            )),
            false => capture.differs(format!(
                "The report has no GPU metrics, though nsys was asked for those of {gpus}."
            )),
        }
    }

    fn node_restored(&self) -> Judged {
        let unseen = |why: &String| {
            skipped(
                format!("The node was not looked at: {why}."),
                "Mend the check 'report' first.",
            )
        };
        let (before, after) = (
            self.record.before.as_ref().or_else(unseen)?,
            self.record.after.as_ref().or_else(unseen)?,
        );
        if self
            .captures
            .values()
            .all(|capture| capture.manifest.granted.is_none())
        {
            return skipped(
                "No step was seen to profile, so there was nothing to restore.",
                "Mend the check 'report' first.",
            );
        }
        let changed = before.settings.iter().filter_map(|(setting, then)| {
            let now = after
                .settings
                .get(setting)
                .map_or("unreadable", String::as_str);
            (now != then).then(|| format!("{setting} was {then} and is {now}"))
        });
        let overdue = after
            .overdue
            .iter()
            .flatten()
            .map(|change| format!("an undo is due: {change}"));
        let leftovers = after
            .leftovers
            .iter()
            .map(|directory| format!("{} is left", directory.display()));
        let differences: Vec<String> = changed.chain(overdue).chain(leftovers).collect();
        if !differences.is_empty() {
            return failed(
                format!("After the steps, {}.", differences.join("; ")),
                "Another job that profiles can cause that too. As root on the node, run \
                 'slurm-nsys status'.",
            );
        }

        let granted = self
            .captures
            .values()
            .filter_map(|capture| capture.manifest.granted.as_ref());
        let leases: BTreeSet<&str> = granted
            .flat_map(|own| &own.leases)
            .map(String::as_str)
            .collect();
        let held = match leases.is_empty() {
            true => "The steps held no lease".into(),
            false => format!(
                "The steps held leases ({})",
                Vec::from_iter(leases.iter().copied()).join(", ")
            ),
        };
        let seen = format!(
            "{held}. No scratch is left, and the settings that can be read ({}) are as before.",
            before.settings.len()
        );
        if leases.contains("dcgm") && after.overdue.is_none() {
            let cause = format!("{seen} But only root can see whether DCGM was resumed.");
            return skipped(cause, "As root on the node, run 'slurm-nsys status'.");
        }
        Ok(seen)
    }
}
