//! Checks for changes to the node that should have been undone.

use super::finding::{Check, Finding, State, Who};
use slurm_nsys_node::leases::{Leases, is_helper_at_work};
use slurm_nsys_protocol::lease::DIRECTORY;
use std::io::ErrorKind;
use std::time::Duration;

/// An undo counts as overdue only if it is still due after this time.
const GRACE: Duration = Duration::from_millis(200);

pub fn check() -> Finding {
    let mut leases = Leases::read();
    if let Ok(first) = &mut leases
        && first.is_undo_due()
    {
        std::thread::sleep(GRACE);
        // A health check must not fail a node for an undo that is under way.
        if is_helper_at_work() {
            return Check::Leases.is(
                State::Note,
                "the helper is changing or restoring the node right now",
            );
        }
        let later = Leases::read()
            .map(|later| later.changes)
            .unwrap_or_default();
        first.changes.retain(|change| {
            later
                .iter()
                .any(|same| same.entry == change.entry && same.is_undo_due)
        });
    }
    match leases {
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
