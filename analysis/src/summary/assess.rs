//! Decides the state and the warnings of one rank, once all of its captures have been read.

use super::empty;
use super::model::Rank;
use super::warnings::{Facts, Problem, RankWarning, Reason};
use crate::digest::{Kind, MAX_START_UP_SAMPLES};
use crate::input::{Missing, RankInput, State};
use slurm_nsys_job::notice::Code;
use slurm_nsys_protocol::sample::Sample;
use std::collections::BTreeSet;

/// What the captures of one rank say, apart from their figures.
#[derive(Default)]
pub struct Notes {
    /// The tables in which the rank has rows.
    pub recorded: BTreeSet<Kind>,
    pub samples: u64,
    pub gpu_ns_without_nccl: i64,
    pub launches_without_kernels: u64,
    pub has_all_kernels: bool,
    pub other_events: BTreeSet<String>,
    pub diagnostics: BTreeSet<String>,
    pub caveats: BTreeSet<String>,
    /// These are listed with the rank, but are not worth a warning.
    pub raw_caveats: BTreeSet<String>,
    /// There is one message here for each capture that could not be read.
    pub failures: BTreeSet<String>,
}

impl Notes {
    /// A report with nothing but the samples of a program's start counts as empty.
    fn has_figures(&self) -> bool {
        self.recorded.iter().any(|kind| *kind != Kind::CpuFunctions)
            || self.samples > MAX_START_UP_SAMPLES
    }
}

/// Sets the rank's state, its reason and its original warnings. Returns the warnings to show for
/// it.
pub fn assess(rank: &mut Rank, notes: &Notes, input: &RankInput) -> Vec<RankWarning> {
    let of_the_job = input
        .manifest
        .iter()
        .flat_map(|manifest| &manifest.warnings);
    rank.warnings = of_the_job
        .chain(&notes.diagnostics)
        .chain(&notes.caveats)
        .chain(&notes.raw_caveats)
        .cloned()
        .collect();

    let mut warnings = warnings(rank, notes, input);
    let failures = Vec::from_iter(notes.failures.iter().map(String::as_str)).join(" ");
    if !failures.is_empty() {
        let is_raw_only = input
            .captures
            .iter()
            .all(|capture| capture.to_convert().is_some());
        rank.state = if !rank.counted && is_raw_only {
            State::NoReport
        } else {
            State::Unreadable
        };
        rank.reason = Some(failures);
    } else if input.missing.is_some() || !rank.counted {
        rank.state = if rank.counted {
            State::Unreadable
        } else {
            State::NoReport
        };
        rank.reason = input.missing.as_ref().map(Missing::to_string);
        if let Some(Missing::Notice(notice)) = &input.missing {
            warnings.retain(|warning| !matches!(warning, RankWarning::Job(own) if own == notice));
        }
    } else if !notes.has_figures() && notes.other_events.is_empty() {
        let reason = empty::reason(input.manifest.as_ref(), &warnings);
        if let Reason::Warning(cause) = &reason {
            warnings.retain(|warning| warning != cause);
        }
        (rank.state, rank.reason) = (State::Empty, Some(reason.to_string()));
    } else {
        rank.state = State::Report;
    }
    warnings
}

fn warnings(rank: &Rank, notes: &Notes, input: &RankInput) -> Vec<RankWarning> {
    let notices = match &input.manifest {
        // Every raw capture of the rank has been read, so the advice to convert it is not needed.
        Some(manifest) if rank.counted && notes.failures.is_empty() => {
            manifest.notices_once_converted()
        }
        Some(manifest) => manifest.notices(),
        None => Vec::new(),
    };
    // A node with no GPU has no CUDA to miss, unless the user has expected some.
    let notices = notices
        .into_iter()
        .filter(|notice| notice.code != Code::DefaultApiNotTraced);
    let mut warnings = Vec::from_iter(notices.map(RankWarning::Job));
    let granted = input
        .manifest
        .as_ref()
        .and_then(|manifest| manifest.granted.as_ref());
    let facts = Facts {
        recorded: &notes.recorded,
        has_figures: notes.has_figures(),
        has_all_kernels: notes.has_all_kernels,
        asked_for_kernel_samples: granted.is_some_and(|granted| granted.sample >= Sample::Kernel),
    };
    warnings.extend(
        notes
            .diagnostics
            .iter()
            .filter_map(|diagnostic| RankWarning::from_diagnostic(diagnostic, &facts)),
    );
    warnings.extend(notes.caveats.iter().cloned().map(RankWarning::Caveat));

    let traced_cuda = granted.is_some_and(|granted| granted.trace.iter().any(|api| api == "cuda"));
    if rank.counted && traced_cuda && !notes.recorded.iter().any(|kind| kind.proves_cuda_tracing())
    {
        warnings.push(RankWarning::Known(Problem::NoCudaEvents));
    }
    if !notes.has_figures() && !notes.other_events.is_empty() {
        let tables = Vec::from_iter(notes.other_events.iter().map(String::as_str)).join(", ");
        warnings.push(RankWarning::Caveat(format!(
            "the report has only events that are not summarised ({tables}). Open it in Nsight \
             Systems."
        )));
    }
    warnings
}
