//! `--nsys-capture=none`: the program runs as it would without us, while the step's leases last.
//! It is meant for Nsight Compute and other tools that need the GPUs' counters.

use crate::context::Task;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::Request;
use slurm_nsys_node::gpu::counters;
use slurm_nsys_node::gpu::notices::{without_counters, without_dcgm_pause};
use slurm_nsys_protocol::options::Opt;
use slurm_nsys_protocol::text::say;

/// Arranges for the leases to outlast the runner, and says what the task has not got. Returns
/// whether the program may start.
pub fn arrange(task: &mut Task, request: &Request) -> bool {
    let mut unmet = unmet(task);
    if let Err(error) = task.lease.hand_to_keeper() {
        let cause = format!("no leases on {}: {error}.", task.spec.node);
        unmet.push(Notice::new(Code::RunnerFailed, cause, "Raise ulimit -u."));
    }
    let is_refused = request.strict && !unmet.is_empty();
    // There is no report directory in which the ranks could agree on who prints.
    if task.spec.rank == task.spec.first_rank_on_node || is_refused {
        for notice in task.notices.notes.iter().chain(&unmet) {
            say(&notice.to_string());
        }
    }
    if is_refused {
        say("not starting the program (--nsys-strict).");
    }
    !is_refused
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
