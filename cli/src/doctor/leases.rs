//! Checks for changes to the node that should have been undone.

use super::finding::{Check, Finding, State, Who};
use slurm_nsys_node::leases::Leases;
use slurm_nsys_protocol::lease::DIRECTORY;
use std::io::ErrorKind;

pub fn check() -> Finding {
    match Leases::read() {
        // A health check must not fail a node for an undo that is under way.
        Ok(leases) if leases.is_busy => Check::Leases.is(
            State::Note,
            "the helper is changing or restoring the node right now",
        ),
        Ok(leases) => judge(&leases),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Check::Leases.is(State::Note, "only root can see them")
        }
        Err(error) => Check::Leases.unanswered(&format!("{DIRECTORY} cannot be read: {error}")),
    }
}

fn judge(leases: &Leases) -> Finding {
    let due = leases.changes.iter().filter(|change| change.is_undo_due);
    let due: Vec<String> = due
        .map(|change| format!("{} (for {})", change.what, change.entry.who))
        .collect();
    if let Some(first) = due.first() {
        let more = if due.len() > 1 {
            format!(", and {} more", due.len() - 1)
        } else {
            String::new()
        };
        return Check::Leases
            .is(
                State::Problem,
                format!("the node is still changed for a task that has ended: {first}{more}."),
            )
            .fix(
                Who::Operator,
                "See them with slurm-nsys status, and undo them with slurm-nsys restore.",
            );
    }
    if let Some(name) = leases.unknown.first() {
        return Check::Leases
            .is(
                State::Warning,
                format!(
                    "{DIRECTORY}/{name} is not an entry of this release, so it is never undone."
                ),
            )
            .fix(Who::Operator, "Undo what its name tells, and remove it.");
    }
    match leases
        .holders
        .iter()
        .filter(|holder| holder.is_live)
        .count()
    {
        0 if leases.changes.iter().any(|change| change.is_kept) => {
            Check::Leases.ok("none, but nvidia-persistenced is kept running for other jobs")
        }
        0 => Check::Leases.ok("none, and nothing is changed"),
        live => Check::Leases.ok(format!("{live} in use, and none is stale")),
    }
}
