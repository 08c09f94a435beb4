//! Undoes the changes that no living holder needs.

use super::node::{Dcgm, Node, log_entry};
use super::perf_level::{earlier_level, level_of, move_perf_level, own_perf_entries};
use crate::error::Result;
use slurm_nsys_protocol::lease::{Entry, Fact};
use slurm_nsys_protocol::resources::Resources;

/// Returns what all the holders among these entries need together.
fn needed(entries: &[Entry]) -> Resources {
    entries
        .iter()
        .fold(Resources::default(), |all, entry| match entry.fact {
            Fact::Holder { resources: one, .. } => Resources {
                persistence: all.persistence || one.persistence,
                dcgm: all.dcgm || one.dcgm,
                perf: all.perf.into_iter().chain(one.perf).min(),
                job_perf: None,
            },
            _ => all,
        })
}

/// Returns whether the entry records a change, or an attempt, made for persistence mode.
pub fn is_about_persistence(entry: &Entry) -> bool {
    matches!(
        entry.fact,
        Fact::UnitStarted { .. } | Fact::ModeSet { .. } | Fact::PersistencedTried { .. }
    )
}

/// Returns whether the entry's change goes beyond what is `needed`, and so must be undone.
fn is_due(entry: &Entry, needed: Resources) -> bool {
    match entry.fact {
        Fact::Holder { .. } => false,
        Fact::PerfLowered { level, .. } => needed.perf.is_none_or(|needed| needed > level),
        _ if is_about_persistence(entry) => !needed.persistence,
        _ => !needed.dcgm,
    }
}

/// Returns whether [`undo_unneeded`] would have nothing to do.
pub fn has_nothing_to_undo(entries: &[Entry], is_live: impl Fn(&Entry) -> bool) -> bool {
    let needed = needed(entries);
    entries.iter().all(|entry| {
        if let Fact::Holder { .. } = entry.fact {
            is_live(entry)
        } else {
            !is_due(entry, needed)
        }
    })
}

/// Removes the holders that have ended, and undoes the changes that no remaining holder needs. If
/// `everything` is set, living holders lose their leases too. An undo that fails keeps its entry,
/// so that it is tried again.
pub fn undo_unneeded(node: &mut impl Node, everything: bool) -> Result {
    for entry in node.entries()? {
        if let Fact::Holder { resources, .. } = entry.fact
            && (everything || !node.is_live_holder(&entry))
        {
            node.remove(&entry)?;
            node.log(
                "release",
                &entry.who,
                &resources.names().join(","),
                if everything { "restore" } else { "ended" },
            );
        }
    }
    let mut entries = node.entries()?;
    let needed = needed(&entries);
    entries.retain(|entry| is_due(entry, needed));
    // The stored outcomes are removed first, so that no later holder trusts a half-undone change.
    // The changes are then undone in the reverse order of `take`.
    entries.sort_by_key(|entry| match entry.fact {
        Fact::DcgmTried { .. } | Fact::PersistencedTried { .. } | Fact::Holder { .. } => 0,
        Fact::PerfLowered { .. } => 1,
        Fact::DcgmPaused { .. } | Fact::ModeSet { .. } => 2,
        Fact::UnitStopped { .. } | Fact::UnitStarted { .. } => 3,
    });
    let mut failures = Vec::new();
    for entry in &entries {
        let undone = if level_of(entry).is_some() {
            raise_perf_level(node, needed)
        } else {
            undo(node, entry)
        };
        if let Err(error) = undone {
            log_entry(node, "undo-failed", entry, &error);
            failures.push(error);
        }
    }
    if failures.is_empty() {
        Ok(())
    } else {
        Err(format!("kept for another try: {}", failures.join("; ")))
    }
}

/// Raises the level as far as the remaining holders allow, but never above its earlier value.
fn raise_perf_level(node: &mut impl Node, needed: Resources) -> Result {
    let (now, old) = own_perf_entries(node)?;
    let Some(earlier) = earlier_level(&old) else {
        return Ok(());
    };
    let level = needed
        .perf
        .unwrap_or(earlier)
        .clamp(now.min(earlier), earlier);
    move_perf_level(node, &old[0].who, earlier, level, &old)
}

/// Undoes one change and removes its entry. What an operator has changed since is left alone.
fn undo(node: &mut impl Node, entry: &Entry) -> Result {
    let mut note = "";
    match &entry.fact {
        Fact::DcgmPaused { dcgmi, host } => match node.set_dcgm_paused(dcgmi, host, false) {
            Dcgm::Done => {}
            Dcgm::NothingToDo => note = "there is nothing to resume",
            Dcgm::Failed(error) | Dcgm::Unknown(error) => return Err(error),
        },
        Fact::UnitStopped { unit } if node.unit(unit)?.can_start => {
            node.set_unit_running(unit, true)?
        }
        Fact::UnitStopped { .. } => note = "it was masked or removed since, which stays",
        Fact::UnitStarted { unit, run } => {
            let now = node.unit(unit)?;
            if now.is_active && !run.is_empty() && now.run != *run {
                note = "it was restarted since, which stays";
            } else if now.can_start || now.is_active {
                node.set_unit_running(unit, false)?;
            }
        }
        Fact::ModeSet { gpu, nvml } => {
            if node.modes_off(nvml, std::slice::from_ref(gpu))?.is_empty() {
                node.set_mode(nvml, gpu, false)?;
            }
        }
        Fact::Holder { .. }
        | Fact::PerfLowered { .. }
        | Fact::DcgmTried { .. }
        | Fact::PersistencedTried { .. } => {}
    }
    log_entry(node, "undo", entry, note);
    node.remove(entry)
}
