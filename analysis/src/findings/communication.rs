//! The `exposed_communication` finding: time in MPI or NCCL that no late worker explains.

use super::late::main_waits;
use super::model::{Finding, FindingKind};
use super::run::Run;
use super::team::{Evidence, Member, Team};
use crate::units::time;

const MIN_SHARE: f64 = 0.15;

/// Returns a member's waiting in a round, without the end of MPI, which transfers nothing.
fn transfer(member: &Member, round: usize) -> f64 {
    let ends = member.rounds[round]
        .profile
        .waits
        .iter()
        .filter(|(name, _)| &**member.name(*name) == "MPI_Finalize");
    member.waits[round] - ends.map(|(_, ns)| f64::from(*ns)).sum::<f64>()
}

pub fn finding(team: &Team, run: &Run) -> Option<Finding> {
    // The worker that comes last waits for nobody, so its time is that of the transfer.
    let shortest = |round: usize| {
        team.members
            .iter()
            .map(|member| transfer(member, round))
            .fold(f64::MAX, f64::min)
    };
    let lost: f64 = team
        .without_warm_up(team.rounds().map(shortest).collect())
        .iter()
        .sum();
    let span = team.span();
    if !matches!(team.evidence, Evidence::Calls) || lost <= MIN_SHARE * span {
        return None;
    }
    let total = |member: &&Member| member.waits.iter().sum::<f64>();
    let least = team
        .members
        .iter()
        .min_by(|a, b| total(a).total_cmp(&total(b)))?;
    let calls = main_waits([(least, least.profile(None))].into_iter());
    let (whom, next_step) = match (team.members.len() > 1, run.lacks_ranks) {
        (true, false) => (
            ", even on the worker that comes last",
            "Overlap it with compute, or send less or in fewer calls. A pipeline that runs dry \
             looks the same.",
        ),
        _ => (
            "",
            "That may be waiting for a rank that has no report here. Summarise all ranks to tell.",
        ),
    };
    let text = format!(
        "Communication with no compute beside it takes {} of {} ({:.0}%){whom}, mostly in \
         {calls}. {next_step}",
        time(lost),
        time(span),
        100.0 * lost / span,
    );
    Some(Finding::new(
        FindingKind::ExposedCommunication,
        text,
        Some(lost),
    ))
}
