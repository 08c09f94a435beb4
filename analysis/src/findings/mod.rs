//! Says why a job was slow, as docs/summary.md describes it.
//!
//! Each kind of finding is a pure function of the workers' digests. `team` matches the rounds of the
//! workers, `lateness` measures who made the others wait and whether that stands out from the noise,
//! and `cause` follows a delay to a range or a kernel. The other modules each word one finding.
//! The crate in `tests/findings` tests them on simulated jobs.

mod cause;
mod communication;
mod gpu_idle;
mod iterations;
mod late;
mod lateness;
mod mirror;
mod model;
mod run;
mod stuck;
mod team;

pub use model::{Finding, FindingKind, Iterations, Outlier};
pub use run::{Run, Subject};

use crate::units::time;
use team::Team;

/// What the rules have found in one run.
#[derive(Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    pub iterations: Vec<Iterations>,
    /// Sentences on how far the workers could be compared.
    pub notes: Vec<String>,
    /// The workers whose collectives match those of no other.
    pub unmatched: Vec<usize>,
    /// The waiting time of each worker for which that is known.
    pub waits: Vec<(usize, i64)>,
}

pub fn judge(run: &Run) -> Verdict {
    let mut verdict = Verdict::default();
    let teams = team::form(run);
    let communicates =
        |subject: &&Subject| subject.data.timeline.has_mpi || subject.data.timeline.has_nccl;
    let has_partners = run.workers.iter().filter(communicates).count() > 1;
    for team in &teams {
        let is_unmatched =
            team.members.len() == 1 && has_partners && communicates(&team.members[0].subject);
        let lateness = lateness::measure(team);
        let delays = lateness.delays(team);
        let iterations = iterations::describe(team, &lateness, &delays, run.is_narrowed);
        verdict
            .findings
            .extend(late::findings(team, &lateness, &delays));
        if is_unmatched {
            verdict.unmatched.push(team.members[0].subject.index);
        } else {
            verdict.findings.extend(communication::finding(team, run));
            verdict.findings.extend(
                iterations::slow_for_all(team, &delays)
                    .filter(|_| teams.len() == 1 || team.members.len() > 1),
            );
        }
        verdict.notes.extend(note(team, delays.is_empty()));
        verdict.waits.extend(team.known_waits());
        verdict.iterations.extend(iterations);
    }
    let has_blamed = verdict
        .findings
        .iter()
        .any(|finding| !finding.worker_indexes.is_empty() && run.workers.len() > 1);
    verdict.findings.extend(gpu_idle::finding(run, has_blamed));
    // Beside a hang, the pace of the iterations before it does not matter.
    if let Some(stuck) = stuck::finding(run) {
        (verdict.findings, verdict.notes) = (vec![stuck], Vec::new());
    }
    verdict
}

fn note(team: &Team, has_no_delay: bool) -> Option<String> {
    let count = team.members.len();
    let matched = team.counts_differ.then(|| {
        format!(
            " Their captures hold different numbers of {}s, which were matched by their lengths.",
            team.round_name()
        )
    });
    let verdict = match team.evidence {
        _ if count == 1 => return None,
        team::Evidence::None if has_no_delay => {
            format!(
                "No waiting between the {count} workers was recorded. If they communicate, add mpi to --nsys for MPI and cuda for NCCL, or put NVTX ranges around it."
            )
        }
        _ if has_no_delay => format!(
            "None of the {count} workers is late by more than the noise, in {} of work.",
            time(team.span())
        ),
        _ => String::new(),
    };
    Some((verdict + &matched.unwrap_or_default()).trim().to_owned()).filter(|note| !note.is_empty())
}
