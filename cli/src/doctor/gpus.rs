//! Checks the GPUs: their driver, which of them are visible, and their persistence mode.

use super::context::Context;
use super::finding::{Check, Finding, State, Who};
use super::grants::UserGrants;
use super::policy_file;
use super::probe::Answer;
use serde::{Deserialize, Serialize};
use slurm_nsys_job::notice::Notice;
use slurm_nsys_node::gpu::notices;
use slurm_nsys_node::gpu::nvml::{self, Driver, Gpu};
use slurm_nsys_node::gpu::visible;
use slurm_nsys_policy::trust;
use slurm_nsys_protocol::gpu::{self, ComputeCapability};
use slurm_nsys_protocol::resources::Resources;
use std::process::Command;

/// The doctor starts itself with this hidden flag to run [`list`].
pub const LIST_FLAG: &str = "list-gpus";

#[derive(Clone)]
pub struct Gpus {
    pub driver: Driver,
    /// The value of CUDA_VISIBLE_DEVICES.
    variable: Option<String>,
    /// The value of CUDA_DEVICE_ORDER.
    order: Option<String>,
    /// The GPUs that CUDA_VISIBLE_DEVICES selects.
    pub own: Vec<Gpu>,
    /// This is set if one of the selected GPUs does not belong to this step alone, which rules out
    /// its metrics.
    pub not_exclusive: Option<Notice>,
}

#[derive(Clone)]
pub enum Survey {
    NoDriver,
    Failed(ListError),
    Found(Gpus),
}

/// Says why [`list`] found no GPUs. Each text is a clause for the user.
#[derive(Clone, Serialize, Deserialize)]
pub enum ListError {
    /// Root refused to load the NVML library. Users' jobs load it all the same, and may work.
    Untrusted(String),
    Nvml(String),
}

/// Lists the GPUs through NVML. This runs in a process of its own, since NVML can hang or crash. It
/// takes no path from its caller, who may be using sudo.
pub fn list() -> Result<Driver, ListError> {
    let policy = policy_file::read().ok().flatten().unwrap_or_default();
    if let Some(library) = policy
        .nvml_library()
        .filter(|_| nix::unistd::geteuid().is_root())
    {
        trust::check_program(&library).map_err(|flaw| {
            ListError::Untrusted(format!(
                "root does not load {}, since {flaw}",
                library.display()
            ))
        })?;
    }
    nvml::probe(&policy).map_err(ListError::Nvml)
}

pub fn gather(context: &Context) -> Answer<Survey> {
    if !gpu::has_driver() {
        return Ok(Survey::NoDriver);
    }
    let mut command = Command::new("/proc/self/exe");
    command
        .args(["doctor", &format!("--{LIST_FLAG}")])
        .env_clear()
        .current_dir("/");
    let text = context.clock.ask_as("NVML", &mut command)?;
    // The library may print something of its own first.
    let answer =
        serde_json::from_str::<Result<Driver, ListError>>(text.lines().last().unwrap_or_default());
    let driver = match answer.map_err(|_| "NVML's answer is damaged")? {
        Ok(driver) => driver,
        Err(error) => return Ok(Survey::Failed(error)),
    };
    let variable = slurm_nsys_node::gpu::variable("CUDA_VISIBLE_DEVICES");
    let (own, of_step) = (
        visible::select(&driver.gpus, variable.as_deref()),
        slurm_nsys_node::gpu::allocation::of_this_step(&driver.gpus),
    );
    let mut of_a_task = own.iter().filter(|_| context.caller.is_in_step);
    let not_exclusive =
        of_a_task.find_map(|gpu| notices::not_the_steps_alone(gpu, of_step.as_deref()));
    let order = slurm_nsys_node::gpu::variable("CUDA_DEVICE_ORDER");
    Ok(Survey::Found(Gpus {
        driver,
        variable,
        order,
        own,
        not_exclusive,
    }))
}

impl Survey {
    pub fn gpus(&self) -> Option<&Gpus> {
        if let Survey::Found(gpus) = self {
            Some(gpus)
        } else {
            None
        }
    }
}

impl Gpus {
    pub fn oldest(&self) -> Option<ComputeCapability> {
        self.driver.gpus.iter().map(|gpu| gpu.capability).min()
    }
}

pub fn driver(survey: &Answer<Survey>, node: &str, runs_jobs: bool) -> Finding {
    let check = Check::GpuDriver;
    let gpus = match survey {
        Ok(Survey::Found(gpus)) => gpus,
        Ok(Survey::NoDriver) => {
            return check.is(
                State::Note,
                format!("{node} has no NVIDIA driver, so no CUDA is traced here"),
            );
        }
        Ok(Survey::Failed(error)) => {
            let (state, error) = match error {
                ListError::Untrusted(error) => (State::Unknown, error),
                ListError::Nvml(error) => (State::problem_if(runs_jobs), error),
            };
            return check
                .is(
                    state,
                    format!("the GPUs of {node} cannot be listed: {error}."),
                )
                .fix(
                    Who::Operator,
                    "See whether nvidia-smi works, and which library the policy's [nvml] names.",
                );
        }
        Err(why) => {
            return check
                .is(
                    State::Unknown,
                    format!(
                        "the GPUs were not checked: {why}. Without persistence mode, each takes \
                         seconds to open."
                    ),
                )
                .fix(
                    Who::Operator,
                    "Start nvidia-persistenced. If it runs, see whether nvidia-smi hangs too.",
                );
        }
    };
    let Some(ComputeCapability(major, minor)) = gpus.oldest() else {
        return check.is(State::Note, "the driver shows no GPU here").fix(
            Who::User,
            "Ask Slurm for one: srun --gpus=1 slurm-nsys doctor",
        );
    };
    let all = &gpus.driver.gpus;
    let split = all
        .iter()
        .enumerate()
        .filter(|(_, gpu)| !gpu.instances.is_empty());
    let split: Vec<String> = split
        .map(|(index, gpu)| format!("GPU {index} into {}", gpu.instances.len()))
        .collect();
    let mig = if split.is_empty() {
        String::new()
    } else {
        format!("; MIG splits {}", split.join(", "))
    };
    let cuda = gpus.driver.cuda.map_or(String::new(), |cuda| {
        format!(", CUDA {}.{}", cuda / 1000, cuda % 1000 / 10)
    });
    check.ok(format!(
        "{} of compute capability {major}.{minor}{cuda}{mig}",
        count(all.len())
    ))
}

pub fn count(gpus: usize) -> String {
    format!("{gpus} GPU{}", if gpus == 1 { "" } else { "s" })
}

pub fn visible(gpus: &Gpus, node: &str) -> Option<Finding> {
    let variable = gpus
        .variable
        .as_deref()
        .filter(|_| !gpus.driver.gpus.is_empty())?;
    if let Some(notice) = visible::ambiguity(&gpus.driver.gpus, variable, node) {
        return Some(Check::GpuVisible.with_notice(State::Problem, Who::User, notice));
    }
    Some(
        match visible::unknown_order(&gpus.driver.gpus, variable, gpus.order.as_deref(), node) {
            Some(notice) => Check::GpuVisible.with_notice(State::Warning, Who::User, notice),
            None if gpus.own.is_empty() => Check::GpuVisible.with_notice(
                State::Warning,
                Who::User,
                notices::has_none(Some(variable)),
            ),
            None => Check::GpuVisible.ok(format!(
                "CUDA_VISIBLE_DEVICES={variable} names {}",
                count(gpus.own.len())
            )),
        },
    )
}

/// Judges persistence mode. `is_on_offer` says whether any rule of the policy grants it on this
/// node.
pub fn persistence(
    gpus: &Gpus,
    grants: &UserGrants,
    is_on_offer: bool,
    node: &str,
) -> Option<Finding> {
    let check = Check::GpuPersistence;
    let off = gpus.own.iter().filter(|gpu| !gpu.persistent).count();
    (!gpus.own.is_empty()).then(|| {
        match grants
            .decide(Resources {
                persistence: true,
                ..Resources::default()
            })
            .no_persistence
        {
            _ if off == 0 => check.ok("on"),
            None => check.ok(format!(
                "off for {}, and switched on while a job profiles",
                count(off)
            )),
            Some(reason) if is_on_offer => check.with_notice(
                State::Warning,
                Who::Operator,
                notices::without_persistence(node, &reason),
            ),
            Some(_) => check
                .is(
                    State::Note,
                    format!(
                        "off for {}: CUDA starts slowly, but profiles work",
                        count(off)
                    ),
                )
                .fix(
                    Who::Operator,
                    "Run nvidia-persistenced, or grant persistenced in the policy.",
                ),
        }
    })
}
