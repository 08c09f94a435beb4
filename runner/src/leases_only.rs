//! `--nsys-capture=none`: the program runs as it would without us, while the step's leases last.
//! It is meant for Nsight Compute and other tools that need the GPUs' counters.

use crate::context::Task;
use crate::output::printer::say_once_on_node;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::Request;
use slurm_nsys_node::gpu::counters;
use slurm_nsys_node::gpu::notices::{without_counters, without_dcgm_pause};
use slurm_nsys_protocol::options::Opt;
use slurm_nsys_protocol::text::say;
use std::thread;
use std::time::Duration;

/// A refused rank stays this long, so that the node's other ranks find its lines taken. It also
/// keeps `--kill-on-bad-exit` from killing a rank before that has printed.
const START_SPREAD: Duration = Duration::from_secs(2);

/// Arranges for the leases to outlast the runner, and says what the task has not got. Returns
/// whether the program may start.
pub fn arrange(task: &mut Task, request: &Request) -> bool {
    let mut unmet = unmet(task);
    if let Err(error) = task.lease.hand_to_keeper() {
        let cause = format!("no leases on {}: {error}.", task.spec.node);
        unmet.push(Notice::new(Code::RunnerFailed, cause, "Raise ulimit -u."));
    }
    let notices = task.notices.notes.iter().chain(&unmet);
    let lines = notices.map(Notice::to_string);
    if request.strict && !unmet.is_empty() {
        refuse(task, lines);
        return false;
    }
    // There is no report directory in which the ranks could agree on who prints.
    if task.spec.rank == task.spec.first_rank_on_node {
        lines.for_each(|line| say(&line));
    }
    true
}

/// Prints each line that no other rank of the node is printing. A rank may be refused for a reason
/// of its own, so this cannot be left to the first one.
fn refuse(task: &Task, reasons: impl Iterator<Item = String>) {
    let step = format!("{}.{}", task.id(), task.spec.step);
    let _locks: Vec<_> = reasons
        .chain(["not starting the program (--nsys-strict).".into()])
        .filter_map(|line| say_once_on_node(&task.spec.node, &step, &line, &line))
        .collect();
    if task.spec.profiled_here > 1 {
        thread::sleep(START_SPREAD);
    }
}

fn unmet(task: &Task) -> Vec<Notice> {
    let (node, reply) = (&task.spec.node, &task.prepared.reply);
    let mut unmet = task.notices.unmet.clone();
    if reply.denied {
        let cause = format!("the policy does not allow you to profile on {node}.");
        return vec![Notice::new(
            Code::PolicyDenies,
            cause,
            "Ask your operators.",
        )];
    }
    if !task.prepared.metrics_gpus.is_empty() && counters::are_closed() {
        unmet.push(match &reply.no_counters {
            Some(reason) => without_counters(node, reason),
            None => {
                let cause = format!("the driver on {node} keeps the GPU counters from you.");
                Notice::new(Code::NoGpuMetrics, cause, counters::how_to_open())
            }
        });
    } else {
        unmet.extend(
            reply
                .no_dcgm
                .iter()
                .map(|reason| without_dcgm_pause(node, reason)),
        );
    }
    if let Some(reason) = reply
        .no_perf
        .as_ref()
        .filter(|_| task.spec.options.has(Opt::Sample))
    {
        let cause =
            format!("perf_event_paranoid on {node} is not as --nsys-sample needs it: {reason}.");
        unmet.push(Notice::new(
            Code::RequestUnmet,
            cause,
            "Ask your operators about perf_node_level.",
        ));
    }
    unmet
}
