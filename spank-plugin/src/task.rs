//! Decides whether one task is profiled. This runs in Slurm's forked child, as the user,
//! with the task's own stderr.

use crate::launch;
use crate::sys::{self, Item, Spank};
use slurm_nsys_policy::file::{self, Policy};
use slurm_nsys_policy::handoff::{Handoff, StepId};
use slurm_nsys_policy::options::{Opt, RawOptions, SPECS};
use slurm_nsys_policy::request::Request;
use slurm_nsys_policy::text::say;

/// A task's place in its step, numbered across all components as `SLURM_PROCID` is.
struct Place {
    rank: u32,
    on_node: Vec<u32>,
    tasks: u32,
}

impl Place {
    const BATCH: fn() -> Place = || Place { rank: 0, on_node: vec![0], tasks: 1 };

    fn of(spank: Spank) -> Option<Place> {
        let own = spank.number(Item::TaskGlobalId)?;
        let from_slurm = |name| str::from_utf8(&spank.getenv(name)?).ok()?.parse::<u32>().ok();
        // SPANK's ids restart at 0 in each component of a heterogeneous step.
        let rank = from_slurm("SLURM_PROCID").unwrap_or(own);
        let offset = rank.checked_sub(own)?;
        let in_component = spank.number(Item::TotalTasks)?;
        let on_node = (0..spank.number(Item::LocalTasks)?)
            .map(|local| spank.global_id(local)?.checked_add(offset))
            .collect::<Option<_>>()?;
        let tasks = from_slurm("SLURM_NTASKS").unwrap_or(0).max(offset.checked_add(in_component)?);
        Some(Place { rank, on_node, tasks })
    }
}

pub fn prepare(spank: Spank, mut options: RawOptions) {
    let Some(step) = spank.number(Item::StepId).map(StepId) else {
        return;
    };
    if step == StepId::BATCH {
        add_inherited(spank, &mut options);
    } else if !step.is_numbered() {
        return;
    }
    if options.is_empty() {
        return;
    }
    if step == StepId::BATCH && !options.has(Opt::Batch) && !options.is_off() {
        // The variables stay, and hand the options to each srun in the script.
        return say("profiling each srun step of this job, not the script itself. \
            If the script has no srun, submit it with --nsys-batch.");
    }
    for spec in SPECS {
        spank.unsetenv(&spec.opt.variable());
        spank.unsetenv(&spec.opt.inherited_variable());
    }

    let strict = options.has(Opt::Strict);
    let place = if step == StepId::BATCH { Some(Place::BATCH()) } else { Place::of(spank) };
    let Some(place) = place else {
        return give_up("Slurm did not tell this task's rank.", true, strict);
    };
    match Request::parse(&options) {
        Ok(None) => {}
        Ok(Some(request)) => {
            let handoff = Handoff { options, step, rank: place.rank, ..Handoff::default() };
            profile_if_selected(spank, &request, &place, handoff);
        }
        Err(error) => give_up(&error.to_string(), place.on_node.first() == Some(&place.rank), strict),
    }
}

/// With `--export`, some releases give the batch step its options only in this form.
fn add_inherited(spank: Spank, options: &mut RawOptions) {
    for opt in SPECS.iter().map(|spec| spec.opt) {
        if let Some(value) = spank.getenv(&opt.inherited_variable()).filter(|_| !options.has(opt)) {
            options.set(opt, &value);
        }
    }
}

fn profile_if_selected(spank: Spank, request: &Request, place: &Place, mut handoff: Handoff) {
    let last = place.tasks.saturating_sub(1);
    if request.ranks.lowest() > last {
        let reason = format!("--nsys-ranks selects no task. This step has ranks 0 to {last}.");
        return give_up(&reason, place.rank == 0, request.strict);
    }
    let selected = request.ranks.select(&place.on_node);
    if !selected.contains(&place.rank) {
        return;
    }
    if let Some(highest) = request.ranks.highest_named().filter(|highest| *highest > last) {
        let reason = format!("--nsys-ranks names rank {highest}, but this step has only ranks 0 to {last}.");
        handoff.unmet.push(reason);
    }
    handoff.job = spank.number(Item::JobId).unwrap_or(0);
    handoff.node_lead = selected[0];
    add_policy(&mut handoff);
    if let Err(reason) = launch::through_runner(spank, &mut handoff) {
        give_up(&reason, place.rank == handoff.node_lead, request.strict);
    }
}

fn add_policy(handoff: &mut Handoff) {
    let valid = |text: String| Policy::parse(&text).map(|_| text);
    match file::read_installed().and_then(|text| text.map(valid).transpose()) {
        Ok(text) => handoff.policy = text,
        Err(error) => {
            handoff.notes.push(format!("ignoring {}, so it grants nothing. Tell your operators: {error}", file::PATH))
        }
    }
}

/// Lets the task run without a profiler, or ends it under `--nsys-strict`.
fn give_up(reason: &str, speaks: bool, strict: bool) {
    if strict {
        say(&format!("not starting the program (--nsys-strict): {reason}"));
        // Slurm ignores the failure of an optional plugin, so the task ends itself.
        sys::end_task(1);
    }
    if speaks {
        say(&format!("running unprofiled: {reason}"));
    }
}
