//! The plugin inside one task. It decides whether the task is profiled, and if so hands it over to
//! the runner.
//!
//! This runs in slurmstepd's forked child, as the user and with the task's own stderr. Start with
//! [`init`].

mod host;
mod launch;
mod place;
mod prepare;

use crate::stepd::shared::{PINS, PROBE_CACHE, RECOVERY_RECORDS, SWEEP_REQUEST};
use crate::stepd::step::{is_profiled, options_of_step};
use crate::stepd::view;
use crate::sys::{self, Item, Spank};
use place::Place;
use slurm_nsys_job::handoff::{Handoff, TaskSpec};
use slurm_nsys_job::killed;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::Request;
use slurm_nsys_policy::file::{self, Policy};
use slurm_nsys_protocol::gpu;
use slurm_nsys_protocol::options::{Opt, RawOptions};
use slurm_nsys_protocol::step::StepId;
use slurm_nsys_protocol::text::say;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

const SLURMS_CONTAINER: &str = "Slurm's own --container cannot be profiled, as Slurm would look for the profiler in \
    the bundle. Start the container with Apptainer or pyxis, or run nsys from inside it.";
const ALREADY_IN_CONTAINER: &str = "this task was in a container before Slurm called spank_nsys.so, so the node's policy and \
     directories are out of reach. The likely cause is the order of plugstack.conf: ask your \
     operators to list slurm-nsys on its first line, ahead of pyxis.";

/// Parses the options, and profiles this task if they select it.
pub fn init(spank: Spank, options: RawOptions) {
    let Some((step, options)) = options_of_step(spank, options) else {
        return;
    };
    if !is_profiled(step, &options) && !options.is_off() {
        // The options' variables stay in the environment, which passes them to each srun in the
        // script.
        return say(
            "profiling each srun step of this job, not the script itself. \
            If the script has no srun, submit it with --nsys-batch.",
        );
    }
    // An srun inside the program must not inherit the options.
    for opt in Opt::ALL {
        spank.unsetenv(&opt.variable());
        spank.unsetenv(&opt.inherited_variable());
    }

    let job_output = spank.getenv(killed::OUTPUT_VARIABLE);
    spank.unsetenv(killed::OUTPUT_VARIABLE);

    let strict = options.has(Opt::Strict);
    let place = if step == StepId::BATCH {
        Some(Place::of_batch_script())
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
                job_output,
                ..TaskSpec::default()
            };
            let handoff = Handoff {
                spec,
                ..Handoff::default()
            };
            profile_if_selected(spank, &request, &place, handoff);
        }
        Err(error) => give_up(&error.to_string(), place.rank == 0, strict),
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
        // Each node of a later component prints the reason itself, because that component may be
        // the only one with a container.
        let lowest = request.ranks.lowest();
        let printing_rank = if lowest < place.offset {
            selected[0]
        } else {
            lowest
        };
        return give_up(reason, place.rank == printing_rank, request.strict);
    }
    if let Some(highest) = request
        .ranks
        .highest_named()
        .filter(|highest| *highest > last)
    {
        let reason =
            format!("--nsys-ranks names rank {highest}, but this step has only ranks 0 to {last}.");
        handoff
            .notices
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
    let mut inherited = Vec::new();
    let probe_cache = PROBE_CACHE.open();
    if has_rules || gpu::has_driver() {
        let lease = run_prepare(spank, probe_cache.as_ref(), &mut handoff);
        handoff.descriptors.lease = inherit(&mut inherited, lease);
    }
    handoff.descriptors.probe_cache = inherit(&mut inherited, probe_cache);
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
    add_descriptors(spank, request, &mut handoff, &mut inherited);
    if let Err(reason) = launch::through_runner(spank, &mut handoff, inherited) {
        give_up(
            &reason,
            place.rank == handoff.spec.first_rank_on_node,
            request.strict,
        );
    }
}

/// Adds the results of `prepare` to the handoff. Returns the socket that holds the leases, if any.
fn run_prepare(
    spank: Spank,
    probe_cache: Option<&File>,
    handoff: &mut Handoff,
) -> Option<UnixStream> {
    match prepare::run(spank, &handoff.spec, probe_cache) {
        Ok(answer) => {
            handoff.prepared = answer.prepared;
            handoff.notices.unmet.extend(answer.notices.unmet);
            handoff.notices.notes.extend(answer.notices.notes);
            answer.lease
        }
        Err(error) => {
            let node = &handoff.spec.node;
            let cause =
                format!("no GPU metrics and no leases on {node}: the probe failed: {error}.");
            let notice = Notice::new(Code::PrepareFailed, cause, "Tell your operators.");
            handoff.notices.unmet.push(notice);
            None
        }
    }
}

/// Opens the runner's links to the sweeper and to the host, and names them in the handoff.
fn add_descriptors(
    spank: Spank,
    request: &Request,
    handoff: &mut Handoff,
    inherited: &mut Vec<OwnedFd>,
) {
    let descriptors = &mut handoff.descriptors;
    descriptors.recovery = inherit(inherited, RECOVERY_RECORDS.open());
    descriptors.sweep_request = inherit(inherited, SWEEP_REQUEST.open());
    let pins = PINS
        .get()
        .and_then(|pins| pins.runners_end.try_clone().ok());
    descriptors.pins = inherit(inherited, pins);
    descriptors.sweeper_namespace = view::node_mount_namespace();
    descriptors.control = inherit(inherited, host::control_socket());
    if let Some((fd, directory)) = host::open_directory(spank, &request.output) {
        inherited.push(fd);
        descriptors.host_directory = Some(directory);
    }
}

/// Adds a descriptor to those that the runner inherits, and returns its number for the handoff.
fn inherit(inherited: &mut Vec<OwnedFd>, fd: Option<impl Into<OwnedFd>>) -> Option<RawFd> {
    inherited.push(fd?.into());
    inherited.last().map(AsRawFd::as_raw_fd)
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

/// Adds the policy's text to the handoff, and returns whether the policy has any rule.
fn add_policy(handoff: &mut Handoff) -> bool {
    let parse = |text: String| Policy::parse(&text).map(|policy| (text, !policy.rules.is_empty()));
    let policy = file::read_installed()
        .and_then(|text| text.map(parse).transpose())
        .unwrap_or_else(|error| {
            let cause = format!("ignoring {}, so it grants nothing.", file::PATH);
            let fix = format!("Tell your operators: {error}");
            handoff
                .notices
                .notes
                .push(Notice::new(Code::PolicyIgnored, cause, fix));
            None
        });
    let (text, has_rules) = policy.unzip();
    handoff.spec.policy = text;
    has_rules == Some(true)
}

/// Lets the task run without a profiler, or ends it under `--nsys-strict`. Only the rank for which
/// `prints` is set gives the reason, so that it does not repeat.
fn give_up(reason: &str, prints: bool, strict: bool) {
    if strict {
        if prints {
            say(&format!(
                "not starting the program (--nsys-strict): {reason}"
            ));
        } else {
            // With --kill-on-bad-exit, our end would kill the rank that prints.
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        // Slurm ignores the failure of an optional plugin, so the task ends itself.
        sys::end_task(1);
    }
    if prints {
        say(&format!("running unprofiled: {reason}"));
    }
}
