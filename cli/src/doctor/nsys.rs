//! Which nsys a job would get, and whether it fits the node.

use super::Context;
use super::finding::{Check, Finding, State, Who};
use super::gpus::Gpus;
use super::probe::{Answer, Failure};
use slurm_nsys_job::notice::Notice;
use slurm_nsys_job::request::Use;
use slurm_nsys_node::nsys::environment::for_nsys;
use slurm_nsys_node::nsys::help::Help;
use slurm_nsys_node::nsys::metrics::devices_flag;
use slurm_nsys_node::nsys::{compat, install, julia, libcuda, plan};
use slurm_nsys_protocol::gpu::{self, ComputeCapability};
use slurm_nsys_protocol::sample::Sample;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tempfile::TempDir;

const NOBODY: u32 = 65534;

#[derive(Clone)]
pub enum Nsys {
    Missing(Notice),
    /// Root does not run it, for this reason.
    Unchecked(String),
    Found(Box<Install>),
}

#[derive(Clone)]
pub struct Install {
    path: PathBuf,
    version: Result<String, Failure>,
    /// The widest sampling that it has, or why it is of no use.
    flags: Result<Result<Sample, Notice>, Failure>,
    newest_cuda: Option<(u32, u32)>,
    /// Set if the caller's environment has a `libcuda` that is newer than that.
    newer_libcuda: Option<Notice>,
    /// With the loader's words, if it does not start.
    importer: Option<(PathBuf, Option<String>)>,
    /// Its list of GPUs for metrics, if it was asked. The inner `None`: it has no metrics.
    pub metrics: Option<Option<Answer<String>>>,
}

/// Starts the programs of nsys, with a home and a TMPDIR that are removed afterwards.
struct Launcher<'a> {
    context: &'a Context,
    folder: Option<TempDir>,
    /// nsys loads hundreds of files that were not checked, and root wants a user's view of it.
    drops_root: bool,
}

impl Launcher<'_> {
    fn new(context: &Context) -> Launcher<'_> {
        let drops_root =
            context.caller.is_root && !slurm_nsys_job::namespace::is_in_user_namespace();
        let own = (!context.caller.is_root).then(env::temp_dir);
        let mut builder = tempfile::Builder::new();
        builder
            .prefix("nsys-doctor-")
            .permissions(fs::Permissions::from_mode(0o700));
        let folder = ["/tmp".into(), "/dev/shm".into()]
            .into_iter()
            .chain(own)
            .find_map(|base| builder.tempdir_in(base).ok());
        if let Some(folder) = folder.as_ref().filter(|_| drops_root) {
            let _ = std::os::unix::fs::lchown(folder, Some(NOBODY), Some(NOBODY));
        }
        Launcher {
            context,
            folder,
            drops_root,
        }
    }

    fn command(&self, program: &Path, arguments: &[&str]) -> Result<Command, Failure> {
        let mut command = self
            .context
            .caller
            .command(program)
            .map_err(Failure::Failed)?;
        let folder = self
            .folder
            .as_ref()
            .map_or(Path::new("/dev/null"), TempDir::path);
        if !self.context.caller.is_root {
            command.envs(for_nsys(&env::vars_os().collect(), folder));
        }
        if self.drops_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
            .env("TMPDIR", folder)
            .env("HOME", folder)
            .args(arguments);
        Ok(command)
    }

    fn ask(&self, program: &Path, arguments: &[&str]) -> Result<String, Failure> {
        self.context
            .clock
            .ask(&mut self.command(program, arguments)?)
    }

    /// The loader exits with 127 if a library is missing.
    fn failure_to_load(&self, program: &Path) -> Option<String> {
        let output = self
            .context
            .clock
            .run(&mut self.command(program, &["--version"]).ok()?)
            .ok()?;
        (output.code == Some(127)).then(|| output.last_words())
    }
}

fn is_open_to_all(program: &Path) -> bool {
    let real = program.canonicalize().unwrap_or_default();
    let mut way = program.ancestors().chain(real.ancestors());
    way.all(|path| {
        path.metadata()
            .is_ok_and(|file| file.permissions().mode() & 0o001 != 0)
    })
}

/// `oldest_gpu` is asked only if the policy chooses by it.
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
    let path = match install::choose(&Use::FirstThatFits, &policy.installs, capability, node) {
        Ok(path) => path,
        Err(diagnosis) => return Ok(Nsys::Missing(diagnosis)),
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
    // This one opens the GPUs, so it comes last. A health check must not do that beside the jobs'
    // own profilers.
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
    let is_the_sites =
        !installs.is_empty() && installs.iter().all(|install| install.path.is_some());
    match nsys {
        Nsys::Missing(diagnosis) => {
            // Neither a login node nor root's PATH tells what a job will find.
            let state = State::problem_if(runs_jobs && (is_the_sites || !context.caller.is_root));
            if !is_the_sites {
                return vec![Check::NsysFound.diagnosed(state, Who::User, diagnosis.clone())];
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
                        format!("{} It lists {}.", diagnosis.cause, paths.join(", ")),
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
    // Its age explains whatever else an old one lacks.
    if let Some(mut diagnosis) = compat::too_old(version, node) {
        diagnosis
            .fix
            .extend(compat::last_for(oldest).map(|advice| format!(" {advice}")));
        return vec![
            Check::NsysVersion.diagnosed(State::Problem, Who::User, diagnosis),
            Check::NsysFound.ok(install.path.display().to_string()),
        ];
    }
    let found = match &install.flags {
        Ok(Ok(_)) => Check::NsysFound.ok(format!("{}, version {version}", install.path.display())),
        Ok(Err(diagnosis)) => {
            return vec![Check::NsysFound.diagnosed(State::Problem, Who::User, diagnosis.clone())];
        }
        Err(failure) => failed(failure),
    };
    let too_new = compat::too_new(version, oldest, node)
        .map(|diagnosis| Check::NsysVersion.diagnosed(State::Problem, Who::User, diagnosis));
    let driver = install
        .newest_cuda
        .zip(gpus.and_then(|gpus| gpus.driver.cuda))
        .map(|(own, driver)| {
            match compat::older_than_driver(own, version, driver, node)
                .or(install.newer_libcuda.clone())
            {
                Some(diagnosis) => {
                    Check::NsysDriver.diagnosed(State::Warning, Who::User, diagnosis)
                }
                None => Check::NsysDriver.ok(format!(
                    "it knows CUDA up to {}.{}, which covers the driver",
                    own.0, own.1
                )),
            }
        });
    [Some(found), too_new, driver, Some(importer(install))]
        .into_iter()
        .flatten()
        .collect()
}

fn importer(install: &Install) -> Finding {
    let (why, fix) = match &install.importer {
        Some((path, None)) => return Check::NsysImporter.ok(path.display().to_string()),
        Some((path, Some(words))) => (
            format!("{} does not start{words}", path.display()),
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
