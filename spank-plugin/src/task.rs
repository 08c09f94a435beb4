//! Decides whether one task is profiled. This runs in Slurm's forked child, as the user,
//! with the task's own stderr.

use crate::shared::{ANSWERS, PINS, TRAILS};
use crate::sys::{self, Item, Spank};
use crate::{host, launch, options, prepare, view};
use slurm_nsys_job::handoff::Handoff;
use slurm_nsys_job::handoff::TaskSpec;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::Request;
use slurm_nsys_policy::file::{self, Policy};
use slurm_nsys_protocol::gpu;
use slurm_nsys_protocol::options::{Opt, RawOptions};
use slurm_nsys_protocol::step::StepId;
use slurm_nsys_protocol::text::say;
use std::os::fd::AsRawFd;

const SLURMS_CONTAINER: &str = "Slurm's own --container cannot be profiled, as Slurm would look for the profiler in \
    the bundle. Start the container with Apptainer or pyxis, or run nsys from inside it.";
const ALREADY_IN_CONTAINER: &str = "this task was in a container before Slurm called spank_nsys.so, so the node's policy and \
     directories are out of reach. The likely cause is the order of plugstack.conf: ask your \
     operators to list slurm-nsys on its first line, ahead of pyxis.";

/// A task's place in its step, numbered across all components as `SLURM_PROCID` is.
struct Place {
    rank: u32,
    on_node: Vec<u32>,
    tasks: u32,
    /// The first rank of its component.
    offset: u32,
}

impl Place {
    const BATCH: fn() -> Place = || Place {
        rank: 0,
        on_node: vec![0],
        tasks: 1,
        offset: 0,
    };

    fn of(spank: Spank) -> Option<Place> {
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

/// `None` for a step that runs no command of the user's, or has none of our options.
pub fn options_of_step(spank: Spank, mut options: RawOptions) -> Option<(StepId, RawOptions)> {
    let step = StepId(spank.number(Item::StepId)?);
    if step == StepId::BATCH {
        add_inherited(spank, &mut options);
    }
    ((step == StepId::BATCH || step.is_numbered()) && !options.is_empty())
        .then_some((step, options))
}

pub fn is_profiled(step: StepId, options: &RawOptions) -> bool {
    !options.is_off() && (step != StepId::BATCH || options.has(Opt::Batch))
}

pub fn prepare(spank: Spank, options: RawOptions) {
    let Some((step, options)) = options_of_step(spank, options) else {
        return;
    };
    if !is_profiled(step, &options) && !options.is_off() {
        // The variables stay, and hand the options to each srun in the script.
        return say(
            "profiling each srun step of this job, not the script itself. \
            If the script has no srun, submit it with --nsys-batch.",
        );
    }
    for opt in Opt::ALL {
        spank.unsetenv(&options::variable(opt));
        spank.unsetenv(&options::inherited_variable(opt));
    }

    let strict = options.has(Opt::Strict);
    let place = if step == StepId::BATCH {
        Some(Place::BATCH())
    } else {
        Place::of(spank)
    };
    let Some(place) = place else {
        return give_up("Slurm did not tell this task's rank.", true, strict);
    };
    match Request::parse(&options) {
        Ok(None) => {}
        Ok(Some(request)) => {
            let spec = TaskSpec {
                options,
                step,
                rank: place.rank,
                ..TaskSpec::default()
            };
            let handoff = Handoff {
                spec,
                ..Handoff::default()
            };
            profile_if_selected(spank, &request, &place, handoff);
        }
        Err(error) => give_up(
            &error.to_string(),
            place.on_node.first() == Some(&place.rank),
            strict,
        ),
    }
}

/// With `--export`, some releases give the batch step its options only in this form.
fn add_inherited(spank: Spank, options: &mut RawOptions) {
    for opt in Opt::ALL {
        if let Some(value) = spank
            .getenv(&options::inherited_variable(opt))
            .filter(|_| !options.has(opt))
        {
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
    if let Some(reason) = container_obstacle(spank) {
        // The step's lowest rank cannot speak for a later component, which may be the only one with
        // a container.
        let lowest = request.ranks.lowest();
        let speaker = if lowest < place.offset {
            selected[0]
        } else {
            lowest
        };
        return give_up(reason, place.rank == speaker, request.strict);
    }
    if let Some(highest) = request
        .ranks
        .highest_named()
        .filter(|highest| *highest > last)
    {
        let reason =
            format!("--nsys-ranks names rank {highest}, but this step has only ranks 0 to {last}.");
        handoff
            .findings
            .unmet
            .push(Notice::new(Code::RankOutOfRange, reason, ""));
    }
    handoff.spec.job = spank.number(Item::JobId).unwrap_or(0);
    handoff.spec.first_rank_on_node = selected[0];
    handoff.spec.profiled_here = selected.len() as u32;
    handoff.spec.unprofiled_here = (place.on_node.len() - selected.len()) as u32;
    handoff.spec.local_task = place
        .on_node
        .iter()
        .position(|rank| *rank == place.rank)
        .unwrap_or(0) as u32;
    handoff.spec.position = request
        .ranks
        .position(place.rank, spank.number(Item::NodeId).unwrap_or(0));
    handoff.spec.node = spank
        .getenv("SLURMD_NODENAME")
        .map_or("this node".into(), |name| {
            String::from_utf8_lossy(&name).into()
        });

    let has_rules = add_policy(&mut handoff);
    let answers = ANSWERS.open();
    handoff.descriptors.probe_cache = answers.as_ref().map(AsRawFd::as_raw_fd);
    let mut lease = None;
    if has_rules || gpu::has_driver() {
        match prepare::run(spank, &handoff.spec, answers.as_ref()) {
            Ok(answer) => {
                handoff.prepared = answer.prepared;
                handoff.findings.unmet.extend(answer.findings.unmet);
                handoff.findings.notes.extend(answer.findings.notes);
                handoff.descriptors.lease = answer.lease.as_ref().map(AsRawFd::as_raw_fd);
                lease = answer.lease;
            }
            Err(error) => {
                let node = &handoff.spec.node;
                let cause =
                    format!("no GPU metrics and no leases on {node}: the probe failed: {error}.");
                handoff.findings.unmet.push(Notice::new(
                    Code::PrepareFailed,
                    cause,
                    "Tell your operators.",
                ));
            }
        }
    }
    if let Some(most) = handoff
        .prepared
        .reply
        .max_ranks
        .filter(|most| handoff.spec.position >= *most && !handoff.prepared.reply.denied)
    {
        let reason = format!(
            "the policy lets you profile {most} ranks of a step, so not rank {} and later ones. \
             Choose them with --nsys-ranks, or ask your operators about max_ranks.",
            place.rank
        );
        return give_up(&reason, handoff.spec.position == most, request.strict);
    }
    let trails = TRAILS.open();
    handoff.descriptors.recovery = trails.as_ref().map(AsRawFd::as_raw_fd);
    let pins = PINS
        .get()
        .and_then(|pins| pins.runners_end.try_clone().ok());
    handoff.descriptors.pins = pins.as_ref().map(AsRawFd::as_raw_fd);
    handoff.descriptors.sweeper_namespace = view::node_mount_namespace();
    let control = host::control_socket();
    handoff.descriptors.control = control.as_ref().map(AsRawFd::as_raw_fd);
    let (folder, host_folder) = host::open_folder(spank, &request.output).unzip();
    handoff.descriptors.host_directory = host_folder;
    let inherited = [
        lease.map(Into::into),
        trails.map(Into::into),
        answers.map(Into::into),
        pins.map(Into::into),
        control,
        folder,
    ];
    match launch::through_runner(
        spank,
        &mut handoff,
        inherited.into_iter().flatten().collect(),
    ) {
        Ok(()) => {}
        Err(reason) => give_up(
            &reason,
            place.rank == handoff.spec.first_rank_on_node,
            request.strict,
        ),
    }
}

/// Returns the reason why this task's container cannot be profiled, if there is one.
fn container_obstacle(spank: Spank) -> Option<&'static str> {
    if spank
        .getenv("SLURM_CONTAINER")
        .is_some_and(|bundle| !bundle.is_empty())
    {
        return Some(SLURMS_CONTAINER);
    }
    view::is_in_container().then_some(ALREADY_IN_CONTAINER)
}

/// Tells whether it has any rule.
fn add_policy(handoff: &mut Handoff) -> bool {
    let parse = |text: String| Policy::parse(&text).map(|policy| (text, !policy.rules.is_empty()));
    let policy = file::read_installed()
        .and_then(|text| text.map(parse).transpose())
        .unwrap_or_else(|error| {
            let cause = format!("ignoring {}, so it grants nothing.", file::PATH);
            let fix = format!("Tell your operators: {error}");
            handoff
                .findings
                .notes
                .push(Notice::new(Code::PolicyIgnored, cause, fix));
            None
        });
    let (text, has_rules) = policy.unzip();
    handoff.spec.policy = text;
    has_rules == Some(true)
}

/// Lets the task run without a profiler, or ends it under `--nsys-strict`.
fn give_up(reason: &str, speaks: bool, strict: bool) {
    if strict {
        say(&format!(
            "not starting the program (--nsys-strict): {reason}"
        ));
        // Slurm ignores the failure of an optional plugin, so the task ends itself.
        sys::end_task(1);
    }
    if speaks {
        say(&format!("running unprofiled: {reason}"));
    }
}
