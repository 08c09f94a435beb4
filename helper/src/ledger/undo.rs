//! Undoes the changes that no living holder needs.

use super::lane::Lane;
use super::node::{Dcgm, Node, log_entry};
use super::perf_level::{earlier_level, move_perf_level, own_perf_entries};
use crate::error::Result;
use slurm_nsys_protocol::lease::{Entry, Fact};
use slurm_nsys_protocol::sample::ParanoidLevel;

/// Returns an entry of this lane that no living holder needs, if there is one.
pub fn first_due(
    entries: &[Entry],
    lane: Lane,
    is_live: impl Fn(&Entry) -> bool,
) -> Option<&Entry> {
    let is_needed = |change: &Entry| {
        entries
            .iter()
            .any(|holder| holder.needs(&change.fact) && is_live(holder))
    };
    entries
        .iter()
        .find(|entry| Lane::of(&entry.fact) == Some(lane) && !is_needed(entry))
}

/// Undoes the changes in one lane that no living holder needs. An undo that fails keeps its entry,
/// so that it is tried again. `job` is the job whose task asks for this, if a task does.
pub fn undo_unneeded(node: &mut impl Node, lane: Lane, job: Option<u32>) -> Result {
    let mut entries = node.entries()?;
    // Each holder is looked at once, so that one which ends meanwhile cannot keep half a change.
    let mut holders = entries.clone();
    holders.retain(|entry| node.is_live_holder(entry));
    entries.retain(|entry| {
        Lane::of(&entry.fact) == Some(lane)
            && !holders.iter().any(|holder| holder.needs(&entry.fact))
    });
    // The stored outcomes are removed first, so that no later holder trusts a half-undone change.
    // The changes are then undone in the reverse order of `take`.
    entries.sort_by_key(|entry| match entry.fact {
        Fact::DcgmTried { .. } | Fact::PersistencedTried { .. } => 0,
        Fact::UnitStopped { .. } | Fact::UnitStarted { .. } => 2,
        _ => 1,
    });
    if lane == Lane::Persistence {
        keep_daemon_for_other_jobs(node, &mut entries, job);
    }
    let mut failures = Vec::new();
    for entry in &entries {
        let undone = if lane == Lane::Perf {
            raise_perf_level(node, lowest_level(&holders))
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
        Err(failures.join("; "))
    }
}

/// Takes nvidia-persistenced off the list of what is `due` while another job runs. When it stops,
/// it turns persistence mode off on all GPUs, and on Grace nodes takes their memory offline.
fn keep_daemon_for_other_jobs(node: &mut impl Node, due: &mut Vec<Entry>, job: Option<u32>) {
    let is_start = |entry: &Entry| matches!(entry.fact, Fact::UnitStarted { .. });
    let is_mark = |entry: &Entry| entry.fact == Fact::PersistencedKept;
    if let Some(start) = due.iter().find(|entry| is_start(entry))
        && node.has_other_jobs(job.unwrap_or(start.who.job))
    {
        if !due.iter().any(is_mark) {
            log_entry(node, "undo-deferred", start, "other jobs run on the node");
            // The mark only tells `status` and `doctor` that nothing is overdue.
            let _ = node.add(&Entry {
                who: start.who.clone(),
                fact: Fact::PersistencedKept,
            });
        }
        due.retain(|entry| !is_start(entry) && !is_mark(entry));
    }
}

fn lowest_level(holders: &[Entry]) -> Option<ParanoidLevel> {
    let level = |holder: &Entry| match holder.fact {
        Fact::Holder { resources, .. } => resources.perf,
        _ => None,
    };
    holders.iter().filter_map(level).min()
}

/// Raises the level as far as the remaining holders allow, but never above its earlier value.
fn raise_perf_level(node: &mut impl Node, needed: Option<ParanoidLevel>) -> Result {
    let (now, old) = own_perf_entries(node)?;
    let Some(earlier) = earlier_level(&old) else {
        return Ok(());
    };
    let level = needed.unwrap_or(earlier).clamp(now.min(earlier), earlier);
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
        Fact::CountersOpened { uid, device } => node.set_counters_open(device, *uid, false)?,
        Fact::Holder { .. }
        | Fact::PersistencedKept
        | Fact::PerfLowered { .. }
        | Fact::DcgmTried { .. }
        | Fact::PersistencedTried { .. } => {}
    }
    log_entry(node, "undo", entry, note);
    node.remove(entry)
}
