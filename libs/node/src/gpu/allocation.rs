//! Tells which GPUs Slurm has given to the step. A task may collect the metrics of those, and of no
//! other job's.

use super::nvml::Gpu;
use super::variable;
use slurm_nsys_protocol::step::cgroups;

/// The variables in which Slurm names the GPUs, by their numbers on the node. A batch script has
/// only the second.
pub const VARIABLES: [&str; 2] = ["SLURM_STEP_GPUS", "SLURM_JOB_GPUS"];

/// Picks the step's GPUs from `all` that NVML shows. Returns `None` if they cannot be told apart.
pub fn of_step(all: &[Gpu], numbers: Option<&str>) -> Option<Vec<Gpu>> {
    let numbers: Vec<usize> = numbers?
        .split(',')
        .map(|number| number.trim().parse().ok())
        .collect::<Option<_>>()?;
    if all.len() <= numbers.len() && all.iter().all(|gpu| gpu.instances.is_empty()) {
        // A device cgroup hides all others, or the step has the whole node.
        return Some(all.to_vec());
    }
    // With MIG the numbers count instances.
    numbers
        .iter()
        .map(|number| {
            all.get(*number)
                .filter(|_| all.iter().all(|gpu| gpu.instances.is_empty()))
                .cloned()
        })
        .collect()
}

/// Returns the cgroup of the job in which this process runs, if any.
fn job_of(pid: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    cgroups(&text).find_map(|(_, path)| Some(path.split_once("/step_")?.0.to_owned()))
}

/// Returns a clause that says why the GPU looks shared, if it does. Slurm can give one GPU to
/// several jobs as shards, by MPS, or as MIG instances, or may not manage it at all.
pub fn sign_of_sharing(gpu: &Gpu) -> Option<String> {
    let is_set =
        |name: &&str| std::env::var(name).is_ok_and(|value| !["", "0"].contains(&value.as_str()));
    if let Some(name) = ["SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"]
        .into_iter()
        .find(is_set)
    {
        return Some(format!("{name} is set"));
    }
    let own = job_of("self");
    let mut jobs = gpu
        .processes
        .iter()
        .filter_map(|pid| job_of(&pid.to_string()));
    jobs.any(|job| Some(job) != own)
        .then(|| "another job's process runs on it".into())
}

/// Returns whether this process can open a GPU that other jobs can use too. `all` are the GPUs that
/// it can open, and `of_step` those that Slurm has given to its step.
pub fn reaches_shared_gpu(all: &[Gpu], of_step: Option<&[Gpu]>) -> bool {
    let is_own = |gpu: &Gpu| {
        of_step.is_some_and(|own| own.contains(gpu))
            && gpu.instances.is_empty()
            && sign_of_sharing(gpu).is_none()
    };
    !all.iter().all(is_own)
}

/// Picks the GPUs of the step in which this process runs, by Slurm's variables.
pub fn of_this_step(all: &[Gpu]) -> Option<Vec<Gpu>> {
    of_step(all, VARIABLES.into_iter().find_map(variable).as_deref())
}
