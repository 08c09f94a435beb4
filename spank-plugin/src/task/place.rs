//! Finds a task's rank, and the ranks that share its node.

use crate::sys::{Item, Spank};

/// A task's place in its step. Ranks are numbered across all components of a heterogeneous step, as
/// `SLURM_PROCID` is.
pub struct Place {
    pub rank: u32,
    /// The ranks of all the step's tasks on this node.
    pub on_node: Vec<u32>,
    /// How many tasks the whole step has.
    pub tasks: u32,
    /// The first rank of this task's component.
    pub offset: u32,
}

impl Place {
    pub fn of_batch_script() -> Place {
        Place {
            rank: 0,
            on_node: vec![0],
            tasks: 1,
            offset: 0,
        }
    }

    pub fn of(spank: Spank) -> Option<Place> {
        let own = spank.number(Item::TaskGlobalId)?;
        let from_slurm = |name| {
            str::from_utf8(&spank.getenv(name)?)
                .ok()?
                .parse::<u32>()
                .ok()
        };
        // SPANK's ids restart at 0 in each component of a heterogeneous step.
        let rank = from_slurm("SLURM_PROCID").unwrap_or(own);
        let offset = rank.checked_sub(own)?;
        let in_component = spank.number(Item::TotalTasks)?;
        let on_node = (0..spank.number(Item::LocalTasks)?)
            .map(|local| spank.global_id(local)?.checked_add(offset))
            .collect::<Option<_>>()?;
        let tasks = from_slurm("SLURM_NTASKS")
            .unwrap_or(0)
            .max(offset.checked_add(in_component)?);
        Some(Place {
            rank,
            on_node,
            tasks,
            offset,
        })
    }
}
