//! The warnings of a rank, and the translation of nsys's diagnostics into plain words.

use super::model::Rank;
use crate::digest::Kind;
use slurm_nsys_job::notice::{Code, Notice};
use std::collections::BTreeSet;
use std::fmt;

/// A problem that the summary recognises, and explains in its own words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Problem {
    NsysOlderThanDriver,
    SecondProfiler,
    NoCudaEvents,
    NoNvtxEvents,
    NoOsEvents,
    NoSamples,
    NoKernelSamples,
    SamplesThrottled,
    SamplesLost,
    CountersDenied,
    CountersBusy,
}

/// Maps a part of a diagnostic of nsys to its problem. The first entry that matches counts.
const DIAGNOSTICS: [(&str, Problem); 12] = [
    (
        "is not supported by this build of Nsight Systems",
        Problem::NsysOlderThanDriver,
    ),
    ("MULTIPLE_SUBSCRIBERS", Problem::SecondProfiler),
    ("No CUDA events collected", Problem::NoCudaEvents),
    (
        "CUDA profiling might have not been started",
        Problem::NoCudaEvents,
    ),
    ("Unable to collect CPU kernel IP", Problem::NoKernelSamples),
    (
        "Unable to configure the collection of CPU IP",
        Problem::NoSamples,
    ),
    (
        "throttled the collection of sampling",
        Problem::SamplesThrottled,
    ),
    ("Try to decrease sampling rate", Problem::SamplesLost),
    ("ERR_NVGPUCTRPERM", Problem::CountersDenied),
    ("Already under profiling", Problem::CountersBusy),
    (
        "No OS runtime libraries events collected",
        Problem::NoOsEvents,
    ),
    ("No NVTX events collected", Problem::NoNvtxEvents),
];

/// Diagnostics with these parts say nothing about the summary's figures, or are written for healthy
/// runs too: for each window, and for each auxiliary process. They are listed with their rank only.
const ROUTINE: [&str; 9] = [
    "events might have been collected",
    "events collected. Does the process use",
    "might have not been started correctly",
    "No MMAP events were received",
    "Scheduling information is absent",
    "Unable to configure the system to collect backtraces",
    "No Python backtraces collected",
    "nvtxDomainDestroy",
    "Unified Memory cannot be traced",
];

/// What is known about a rank, against which its diagnostics are checked.
pub struct Facts<'a> {
    /// The tables in which the rank has rows.
    pub recorded: &'a BTreeSet<Kind>,
    pub has_figures: bool,
    pub has_all_kernels: bool,
    pub asked_for_kernel_samples: bool,
}

impl Problem {
    /// Returns the cause and the fix. The fix is empty if there is nothing to do.
    fn cause_and_fix(self) -> (&'static str, &'static str) {
        const LOWER_THE_RATE: &str = "Lower the rate with --nsys-args.";
        match self {
            Problem::NsysOlderThanDriver => (
                "nsys is older than the CUDA driver that the program loaded, so kernels may be \
                 missing.",
                "Choose a later one with --nsys-use. In Julia, JULIA_CUDA_USE_COMPAT=false may be \
                 enough.",
            ),
            Problem::SecondProfiler => (
                "another profiler inside the program kept nsys from tracing CUDA. It may be that \
                 of CUDA.jl or PyTorch.",
                "Switch it off; in Julia, write CUDA.@profile external=true.",
            ),
            Problem::NoCudaEvents => (
                "CUDA was traced, but none was recorded. The program may have used no GPU, or \
                 only in a process that it forked (in Python, use the 'spawn' start method). It \
                 may also have been killed before CUDA's buffers were saved, or nsys's tracing \
                 may have failed.",
                "",
            ),
            Problem::NoNvtxEvents => ("no NVTX range was recorded.", ""),
            Problem::NoOsEvents => (
                "OS calls were traced, but none was recorded. nsys leaves out short ones.",
                "",
            ),
            Problem::NoSamples => (
                "nsys could not sample the CPU.",
                "'srun slurm-nsys doctor' tells which --nsys-sample would work.",
            ),
            Problem::NoKernelSamples => (
                "CPU samples leave out time in the Linux kernel.",
                "'srun slurm-nsys doctor' tells why.",
            ),
            Problem::SamplesThrottled => (
                "Linux dropped CPU samples, as they came too fast.",
                LOWER_THE_RATE,
            ),
            Problem::SamplesLost => (
                "CPU samples were lost, so their counts are too low.",
                LOWER_THE_RATE,
            ),
            Problem::CountersDenied => (
                "the driver denied nsys the GPU's counters.",
                "Ask your operators about NVreg_RestrictProfilingToAdminUsers.",
            ),
            Problem::CountersBusy => (
                "another program held the GPU's counters.",
                "If it is DCGM, 'srun slurm-nsys doctor' names it.",
            ),
        }
    }

    /// Tells whether the problem is false or does not matter. nsys reports missing events for each
    /// process that it saw, and for each API that a program has no need of.
    fn is_ruled_out_by(self, facts: &Facts) -> bool {
        match self {
            Problem::NoCudaEvents => facts.recorded.iter().any(|kind| kind.proves_cuda_tracing()),
            Problem::NoNvtxEvents | Problem::NoOsEvents => facts.has_figures,
            Problem::NsysOlderThanDriver => facts.has_all_kernels,
            Problem::NoKernelSamples => !facts.asked_for_kernel_samples,
            _ => false,
        }
    }
}

/// One warning of one rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RankWarning {
    /// The job recorded this notice in its manifest.
    Job(Notice),
    Known(Problem),
    /// nsys wrote this diagnostic, which has no translation.
    Quoted(String),
    /// This sentence says what the summary's figures leave out.
    Caveat(String),
}

/// The warnings of different ranks are shown as one if their keys are equal.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum DedupKey {
    Job(Code, String),
    Known(Problem),
    Quoted(String),
    Caveat(String),
}

impl RankWarning {
    /// Translates a diagnostic of nsys. Returns `None` if it is not worth a warning.
    pub fn from_diagnostic(diagnostic: &str, facts: &Facts) -> Option<RankWarning> {
        match DIAGNOSTICS
            .iter()
            .find(|(part, _)| diagnostic.contains(part))
        {
            Some((_, problem)) if problem.is_ruled_out_by(facts) => None,
            Some((_, problem)) => Some(RankWarning::Known(*problem)),
            None if ROUTINE.iter().any(|part| diagnostic.contains(part)) => None,
            None => Some(RankWarning::Quoted(diagnostic.into())),
        }
    }

    /// Returns a key that sorts missing GPU data first, and what we cannot judge last.
    pub fn gravity(&self) -> u8 {
        match self {
            RankWarning::Known(
                Problem::NsysOlderThanDriver | Problem::SecondProfiler | Problem::NoCudaEvents,
            ) => 0,
            RankWarning::Job(_) => 1,
            RankWarning::Caveat(_) => 2,
            RankWarning::Known(_) => 3,
            RankWarning::Quoted(_) => 4,
        }
    }

    pub fn dedup_key(&self, rank: &Rank) -> DedupKey {
        match self {
            RankWarning::Job(notice) => {
                DedupKey::Job(notice.code, rank.without_node_and_rank(&notice.to_string()))
            }
            RankWarning::Known(problem) => DedupKey::Known(*problem),
            // The numbers in a diagnostic are counts of events and ids of processes, which differ
            // between ranks.
            RankWarning::Quoted(text) => {
                let mut text = rank.without_node_and_rank(text);
                text.retain(|c| !c.is_ascii_digit());
                DedupKey::Quoted(text)
            }
            RankWarning::Caveat(text) => DedupKey::Caveat(rank.without_node_and_rank(text)),
        }
    }
}

impl fmt::Display for RankWarning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            RankWarning::Job(notice) => notice.fmt(f),
            RankWarning::Known(problem) => match problem.cause_and_fix() {
                (cause, "") => f.write_str(cause),
                (cause, fix) => write!(f, "{cause} {fix}"),
            },
            RankWarning::Quoted(text) => write!(f, "nsys says: {text}"),
            RankWarning::Caveat(text) => f.write_str(text),
        }
    }
}

/// Says why a rank has no figures.
pub enum Reason {
    /// One of the rank's warnings is the reason, so it is not shown as a warning too.
    Warning(RankWarning),
    Other(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Reason::Warning(warning) => warning.fmt(f),
            Reason::Other(text) => f.write_str(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_diagnostics_are_translated_disproved_ones_dropped_and_others_quoted() {
        let no_cuda = "No CUDA events collected. Does the process use CUDA?";
        let translate = |text, kind: Kind| {
            let facts = Facts {
                recorded: &[kind].into(),
                has_figures: true,
                has_all_kernels: false,
                asked_for_kernel_samples: false,
            };
            RankWarning::from_diagnostic(text, &facts)
        };
        for routine in [
            "Not all NVTX events might have been collected.",
            "Unable to collect CPU kernel IP samples.",
            "No NVTX events collected. Does the process use NVTX?",
        ] {
            assert_eq!(translate(routine, Kind::CudaApi), None);
        }
        assert_eq!(
            translate(no_cuda, Kind::Nvtx),
            Some(RankWarning::Known(Problem::NoCudaEvents))
        );
        assert_eq!(translate(no_cuda, Kind::CudaApi), None);
        assert_eq!(
            translate("Odd.", Kind::Nvtx).unwrap().to_string(),
            "nsys says: Odd."
        );
    }

    #[test]
    fn warnings_of_two_ranks_are_one_unless_their_code_or_a_number_of_ours_differs() {
        let rank = |number, node: &str| Rank {
            rank: Some(number),
            node: Some(node.into()),
            ..Rank::default()
        };
        let job = |code, text| RankWarning::Job(Notice::new(code, text, ""));
        let failed = |text| job(Code::NsysFailed, text);
        let quoted = |text: &str| RankWarning::Quoted(text.into());
        let cases = [
            (
                failed("see rank0003.log on left."),
                failed("see rank0012.log on right."),
                true,
            ),
            (quoted("lost 12."), quoted("lost 7."), true),
            (failed("status 1."), failed("status 137."), false),
            (failed("it died."), job(Code::TaskKilled, "it died."), false),
        ];
        for (first, second, is_same) in cases {
            let keys = (
                first.dedup_key(&rank(3, "left")),
                second.dedup_key(&rank(12, "right")),
            );
            assert_eq!(keys.0 == keys.1, is_same, "{keys:?}");
        }
    }
}
