//! Checks which nsys a job would get, and whether it fits the node.

use super::context::Context;
use super::finding::{Check, Finding, State, Who};
use super::gpus::Gpus;
use super::launcher::Launcher;
use super::options;
use super::probe::{Answer, Failure};
use slurm_nsys_job::notice::Notice;
use slurm_nsys_job::request::NsysChoice;
use slurm_nsys_node::nsys::help::Help;
use slurm_nsys_node::nsys::metrics::devices_flag;
use slurm_nsys_node::nsys::{compat, install, julia, libcuda, plan};
use slurm_nsys_protocol::gpu::{self, ComputeCapability};
use slurm_nsys_protocol::sample::Sample;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub enum Nsys {
    Missing(Notice),
    /// Root refuses to run this nsys, for the given reason.
    Unchecked(String),
    Found(Box<Install>),
}

#[derive(Clone)]
pub struct Install {
    path: PathBuf,
    version: Result<String, Failure>,
    /// The widest sampling that this nsys supports, or the notice that it lacks a flag that jobs
    /// need.
    flags: Result<Result<Sample, Notice>, Failure>,
    /// What there is to say about the job's `--nsys-args`.
    arguments: Vec<Finding>,
    newest_cuda: Option<(u32, u32)>,
    /// This is set if the caller's environment has a `libcuda` that is newer than `newest_cuda`.
    newer_libcuda: Option<Notice>,
    /// The importer's path, and the dynamic loader's message if the importer does not start.
    importer: Option<(PathBuf, Option<String>)>,
    /// The GPUs that nsys lists for metrics. This is `None` if nsys was not asked, and `Some(None)`
    /// if it has no metrics at all.
    pub metrics: Option<Option<Answer<String>>>,
}

fn is_open_to_all(program: &Path) -> bool {
    let real = program.canonicalize().unwrap_or_default();
    let mut way = program.ancestors().chain(real.ancestors());
    way.all(|path| {
        path.metadata()
            .is_ok_and(|file| file.permissions().mode() & 0o001 != 0)
    })
}

/// Chooses nsys as a job would, and questions it. `oldest_gpu` is called only if the policy chooses
/// by the GPUs.
pub fn gather(
    context: &Context,
    oldest_gpu: impl FnOnce() -> Answer<Option<ComputeCapability>>,
) -> Answer<Nsys> {
    let (Context { caller, policy, .. }, node) = (context, &context.caller.node);
    let chooses_by_gpu = policy
        .installs
        .iter()
        .any(|install| install.min_compute_capability.is_some());
    let capability = if chooses_by_gpu {
        oldest_gpu().map_err(|why| format!("the policy chooses nsys by the GPUs, and {why}"))?
    } else {
        None
    };
    let path = match install::choose(
        &NsysChoice::FirstThatFits,
        &policy.installs,
        capability,
        node,
    ) {
        Ok(path) => path,
        Err(notice) => return Ok(Nsys::Missing(notice)),
    };
    if let Err(why) = caller.command(&path) {
        return Ok(Nsys::Unchecked(why));
    }
    if caller.is_root && !is_open_to_all(&path) {
        return Ok(Nsys::Unchecked(format!(
            "root runs it as nobody, to whom {} is closed",
            path.display()
        )));
    }
    let launcher = Launcher::new(context);
    let version = launcher
        .ask(&path, &["--version"])
        .map(|answer| compat::version_in(&answer));
    let help = launcher
        .ask(&path, &["profile", "--help"])
        .map(|text| Help::parse(&text));
    let importer = install::importer(&path)
        .map(|importer| (importer.clone(), launcher.failure_to_load(&importer)));
    // Listing the GPUs opens them, so it comes last. Root's health check skips it, so as not to
    // disturb the profilers of running jobs.
    let list = |flag| {
        launcher
            .ask(&path, &["profile", &format!("{flag}=help")])
            .map_err(String::from)
    };
    let metrics = help
        .as_ref()
        .ok()
        .filter(|_| gpu::has_driver() && !caller.is_root)
        .map(|help| devices_flag(help).map(list));
    // Root passes nothing from its variables to nsys.
    let arguments = match &help {
        Ok(help) if !caller.is_root => options::findings(context, &launcher, &path, help),
        _ => Vec::new(),
    };
    let flags = help.map(|help| {
        compat::lacks_a_flag(&path, &help, node).map_or(Ok(plan::widest_sample(&help)), Err)
    });
    let newest_cuda = compat::newest_cuda(&path);
    // Root's working directory and variables may be a user's, and say nothing of the node's health.
    let newer_libcuda = newest_cuda.filter(|_| !caller.is_root).and_then(|own| {
        let project = super::julia::chosen_project().or_else(|| julia::project(&[]));
        libcuda::newer_than_nsys(own, version.as_ref().ok()?, project.as_deref())
    });
    Ok(Nsys::Found(Box::new(Install {
        arguments,
        newest_cuda,
        newer_libcuda,
        path,
        version,
        flags,
        importer,
        metrics,
    })))
}

impl Nsys {
    pub fn install(&self) -> Option<&Install> {
        if let Nsys::Found(install) = self {
            Some(install)
        } else {
            None
        }
    }

    pub fn widest_sample(&self) -> Option<Sample> {
        self.install()?.flags.clone().ok()?.ok()
    }
}

pub fn findings(
    nsys: &Nsys,
    context: &Context,
    gpus: Option<&Gpus>,
    runs_jobs: bool,
) -> Vec<Finding> {
    let installs = &context.policy.installs;
    let is_set_by_policy =
        !installs.is_empty() && installs.iter().all(|install| install.path.is_some());
    match nsys {
        Nsys::Missing(notice) => {
            // Neither a login node nor root's PATH tells what a job will find.
            let state =
                State::problem_if(runs_jobs && (is_set_by_policy || !context.caller.is_root));
            if !is_set_by_policy {
                return vec![Check::NsysFound.with_notice(state, Who::User, notice.clone())];
            }
            let paths: Vec<_> = installs
                .iter()
                .filter_map(|install| install.path.as_ref()?.path().to_str())
                .collect();
            let fix = "Install one that fits, or correct the policy's [[nsys]]. Until then, pass \
                 --nsys-use=PATH.";
            vec![
                Check::NsysFound
                    .is(
                        state,
                        format!("{} It lists {}.", notice.cause, paths.join(", ")),
                    )
                    .fix(Who::Operator, fix),
            ]
        }
        Nsys::Unchecked(why) => vec![
            Check::NsysFound
                .is(State::Unknown, format!("nsys was not checked: {why}."))
                .fix(Who::User, "Run slurm-nsys doctor as an ordinary user."),
        ],
        Nsys::Found(install) => judge(install, &context.caller.node, gpus),
    }
}

fn judge(install: &Install, node: &str, gpus: Option<&Gpus>) -> Vec<Finding> {
    let failed = |failure: &Failure| match failure {
        Failure::Unanswered(why) => Check::NsysFound.unanswered(why),
        Failure::Failed(why) => Check::NsysFound
            .is(State::Problem, format!("{why}."))
            .fix(Who::User, "Choose another nsys with --nsys-use."),
    };
    let version = match &install.version {
        Ok(version) => version,
        Err(failure) => return vec![failed(failure)],
    };
    let oldest = gpus.and_then(Gpus::oldest);
    // If nsys is too old, that explains whatever else it lacks.
    if let Some(mut notice) = compat::too_old(version, node) {
        notice
            .fix
            .extend(compat::last_for(oldest).map(|advice| format!(" {advice}")));
        return vec![
            Check::NsysVersion.with_notice(State::Problem, Who::User, notice),
            Check::NsysFound.ok(install.path.display().to_string()),
        ];
    }
    let found = match &install.flags {
        Ok(Ok(_)) => Check::NsysFound.ok(format!("{}, version {version}", install.path.display())),
        Ok(Err(notice)) => {
            return vec![Check::NsysFound.with_notice(State::Problem, Who::User, notice.clone())];
        }
        Err(failure) => failed(failure),
    };
    let too_new = compat::too_new(version, oldest, node)
        .map(|notice| Check::NsysVersion.with_notice(State::Problem, Who::User, notice));
    let driver = install
        .newest_cuda
        .zip(gpus.and_then(|gpus| gpus.driver.cuda))
        .map(|(own, driver)| {
            match compat::older_than_driver(own, version, driver, node)
                .or(install.newer_libcuda.clone())
            {
                Some(notice) => Check::NsysDriver.with_notice(State::Warning, Who::User, notice),
                None => Check::NsysDriver.ok(format!(
                    "it knows CUDA up to {}.{}, which covers the driver",
                    own.0, own.1
                )),
            }
        });
    [Some(found), too_new, driver, Some(importer(install))]
        .into_iter()
        .flatten()
        .chain(install.arguments.clone())
        .collect()
}

fn importer(install: &Install) -> Finding {
    let (why, fix) = match &install.importer {
        Some((path, None)) => return Check::NsysImporter.ok(path.display().to_string()),
        Some((path, Some(log_tail))) => (
            format!("{} does not start{log_tail}", path.display()),
            "Install the library that it lacks.",
        ),
        None => (
            format!(
                "no QdstrmImporter was found near {} or on PATH",
                install.path.display()
            ),
            "Install the whole of Nsight Systems, with its host folder.",
        ),
    };
    Check::NsysImporter
        .is(
            State::Warning,
            format!(
                "{why}, so captures stay .qdstrm files until slurm-nsys convert is run \
                 elsewhere."
            ),
        )
        .fix(Who::Operator, fix)
}
