//! Says why a job was slow, as docs/findings.md describes it.
//!
//! Each kind of finding is a pure function of the workers' digests. `matching` matches the rounds
//! of the workers, `lateness` measures who made the others wait and whether that stands out from
//! the noise, and `cause` follows a delay to a range or a kernel. The other modules each word one
//! finding. The crate in `tests/findings` tests them on simulated jobs.

mod cause;
mod communication;
mod gpu_idle;
mod iterations;
mod late;
mod lateness;
mod matching;
mod mirror;
mod model;
mod run;
mod stuck;
mod team;

pub use model::{Finding, FindingKind, Iterations, Outlier};
pub use run::{Run, Subject};

use crate::units::time;
use lateness::Lateness;
use team::{Evidence, Team};

/// A note mentions imbalance that no one worker causes, from this share of the span on.
const MIN_IMBALANCE: f64 = 0.15;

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

impl Verdict {
    /// Returns whether a member of the team is late.
    fn add_team(&mut self, team: &Team) -> bool {
        let lateness = lateness::measure(team);
        let delays = lateness.delays(team);
        let late = late::findings(team, &lateness, &delays);
        let is_balanced = late.is_empty();
        self.findings.extend(late);
        self.iterations
            .extend(iterations::describe(team, &lateness, &delays));
        self.waits.extend(team.known_waits());
        self.notes
            .extend(note_on_balance(team, &lateness).filter(|_| is_balanced));
        if team.counts_differ {
            self.notes.push(format!(
                "The captures hold different numbers of {}s. Only those that match are compared.",
                team.round_name()
            ));
        }
        !is_balanced
    }

    /// Judges workers that can wait for each other.
    fn add_group(&mut self, group: &[&Subject], run: &Run) {
        let (teams, notes) = (matching::teams(group, run.is_one_step), self.notes.len());
        let late_teams = teams.iter().filter(|team| self.add_team(team)).count();
        if let [team] = &teams[..] {
            self.findings.extend(communication::finding(team, run));
            self.findings.extend(iterations::slow_for_all(team));
            if group[0].communicates() {
                let rest = matching::as_one_round(group, team.has_warm_up.into());
                self.notes.extend(rest.and_then(|rest| {
                    late::note_on_the_rest(&rest, &lateness::measure(&rest), team.span())
                }));
            }
            return;
        }
        if late_teams > 0 || !group[0].communicates() {
            return;
        }
        // A worker can also fall out of step by being late, where collectives hold nobody back.
        // The ranks of MPI still start and end together, so their whole runs can be compared.
        let is_mpi = group.iter().all(|subject| subject.data.timeline.has_mpi);
        let whole = is_mpi.then(|| matching::as_one_round(group, usize::MAX));
        if let Some(whole) = whole.flatten() {
            let lateness = lateness::measure(&whole);
            let findings = late::findings(&whole, &lateness, &lateness.delays(&whole));
            if !findings.is_empty() {
                self.notes.truncate(notes);
                return self.findings.extend(findings);
            }
        }
        let alone = teams.iter().filter(|team| team.members.len() == 1);
        self.unmatched
            .extend(alone.map(|team| team.members[0].subject.index));
    }
}

pub fn judge(run: &Run) -> Verdict {
    let mut verdict = Verdict::default();
    for group in matching::groups(run) {
        verdict.add_group(&group, run);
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

/// Says what is known about a team in which no member is late.
fn note_on_balance(team: &Team, lateness: &Lateness) -> Option<String> {
    let (count, span, imbalance) = (team.members.len(), team.span(), lateness.imbalance(team));
    Some(match team.evidence {
        _ if count == 1 => return None,
        Evidence::None { .. } => format!(
            "It cannot be told whether the {count} workers wait for each other. If they \
             communicate, add mpi to --nsys for MPI and cuda for NCCL, or put NVTX ranges around \
             the phases of an iteration."
        ),
        _ if imbalance >= MIN_IMBALANCE * span => format!(
            "None of the {count} workers stands out as late. They wait for whichever is last for \
             {} of {}, so look for work whose amount varies.",
            time(imbalance),
            time(span)
        ),
        _ => format!(
            "None of the {count} workers is late by more than the noise, over {}.",
            time(span)
        ),
    })
}
