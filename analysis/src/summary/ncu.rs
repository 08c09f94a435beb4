//! Writes the Nsight Compute command that would profile the job's top kernel.

use super::model::{Ncu, Summary};
use crate::digest::{OTHERS, model};
use crate::input::Inputs;
use crate::kernel_names::function_of;
use slurm_nsys_node::nsys::masking::masked;
use slurm_nsys_protocol::text::clean;

const MAX_WORD_CHARS: usize = 500;

/// Makes a name from a report one word of a shell's command.
fn word(text: &str) -> Option<String> {
    Some(shlex::try_quote(&clean(text, MAX_WORD_CHARS)).ok()?.into())
}

/// NCCL's kernels are left out, since they hang when ncu replays them.
pub fn suggest(summary: &Summary, workers: &[&model::Worker], inputs: &Inputs) -> Option<Ncu> {
    let tops = workers
        .iter()
        .enumerate()
        .filter_map(|(index, worker)| Some((index, worker.top_kernel.as_ref()?)));
    let (worker_index, top) = tops
        .rev()
        .filter(|(_, top)| *top.name != *OTHERS)
        .max_by_key(|(_, top)| top.total_ns)?;
    // The kernels inside graphs are not known, and one of them is likely to be the top one.
    let kernels = summary.worker_tables.first()?.rows.iter();
    let in_graphs: f64 = kernels
        .filter(|row| row.name.starts_with("[CUDA graph"))
        .map(|row| row.max as f64)
        .sum();
    if in_graphs > 10.0 * top.total_ns as f64 {
        return None;
    }
    let manifest = inputs.ranks[summary.workers[worker_index].rank_index]
        .manifest
        .as_ref();
    let program = manifest
        .map(|own| &*own.program)
        .filter(|program| !program.is_empty());
    let command = format!(
        "ncu --kernel-name {} --launch-skip {} --launch-count 1 --set full -o kernel.%h.%p {} \
         ARGUMENTS",
        word(function_of(&top.name))?,
        top.launches_before,
        word(&masked(program.unwrap_or("PROGRAM")))?,
    );
    Some(Ncu {
        kernel: top.name.to_string(),
        worker_index,
        command,
    })
}
