//! The task as Slurm and the plugin have handed it to the runner.

use crate::lease::Lease;
use crate::output::pins::Pins;
use crate::output::rank::RankOutput;
use crate::output::recovery::{RecoveryFile, ScratchFiles};
use crate::program::command::Program;
use crate::program::descriptors::open_descriptors;
use crate::program::state::ProcessState;
use crate::sys;
use slurm_nsys_job::handoff::{self, EarlyNotices, Handoff, HostDirectory, Prepared, TaskSpec};
use slurm_nsys_job::manifest::{FORMAT_VERSION, Manifest, Stage};
use slurm_nsys_job::namespace::mount_namespace;
use slurm_nsys_job::request::{JobNames, Request};
use slurm_nsys_node::nsys::masking;
use slurm_nsys_node::probe_cache::ProbeCache;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::capture::{Convert, MaxSize};
use slurm_nsys_protocol::options::Opt;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::time::UNIX_EPOCH;
use std::{env, fs};

pub struct Task {
    pub spec: TaskSpec,
    pub prepared: Prepared,
    pub notices: EarlyNotices,
    pub program: Program,
    pub state: ProcessState,
    /// All descriptors that the program inherits, stdio included, each at its own number.
    pub descriptors: Vec<OwnedFd>,
    pub lease: Lease,
    /// The plugin's socket for start and stop commands, until the runner listens on it.
    pub control_socket: Option<OwnedFd>,
    pub probe_cache: ProbeCache,
    /// Whether the task has other mounts than slurmstepd.
    pub has_own_mounts: bool,
    recovery_file: Option<RecoveryFile>,
    sweep_request: Option<File>,
    /// This is kept only if the task has entered a container since the plugin opened the directory.
    host_directory: Option<(HostDirectory, OwnedFd)>,
}

impl Task {
    /// Takes over the plugin's handoff and all other inherited descriptors.
    ///
    /// Returns `None` if it was not the plugin that started this process.
    pub fn inherit(arguments: &[OsString], state: &ProcessState) -> Option<Task> {
        let mut numbers = open_descriptors();
        let Handoff {
            spec,
            prepared,
            descriptors: ours,
            notices,
        } = take_handoff(&mut numbers)?;
        let mut descriptors: Vec<OwnedFd> = numbers
            .into_iter()
            .filter_map(|fd| sys::adopt(fd).ok())
            .collect();
        let mut take = |number: Option<RawFd>| {
            let index = descriptors
                .iter()
                .position(|fd| Some(fd.as_raw_fd()) == number)?;
            Some(descriptors.remove(index))
        };

        drop(take(ours.runner));
        let lease = Lease::new(take(ours.lease));
        let control_socket = take(ours.control);
        let cache_file = take(ours.probe_cache);
        // In the sweeper's own mount namespace, paths are enough to find a directory.
        let has_own_mounts = ours.sweeper_namespace != mount_namespace();
        let pins = take(ours.pins).filter(|_| has_own_mounts);
        let pins = pins.map(|socket| Pins {
            socket,
            cache: ProbeCache::new(cache_file.as_ref().and_then(|file| file.try_clone().ok())),
        });
        let recovery_file = take(ours.recovery).map(|file| RecoveryFile {
            file: file.into(),
            pins,
            job_output: job_output(&spec),
        });
        let sweep_request = take(ours.sweep_request).map(File::from);
        let host_directory = ours.host_directory.and_then(|directory| {
            let fd = take(Some(directory.fd))?;
            let has_moved = mount_namespace().is_some_and(|own| own != directory.namespace);
            has_moved.then_some((directory, fd))
        });

        let first_word = spec.program.clone().map(OsString::from_vec);
        let words = first_word
            .into_iter()
            .chain(arguments.iter().cloned())
            .collect();
        let broadcast_name = format!("slurm_bcast_{}.{}_{}", spec.job, spec.step.0, spec.node);
        Some(Task {
            spec,
            prepared,
            notices,
            program: Program::resolve(words, &broadcast_name),
            state: state.clone(),
            descriptors,
            lease,
            control_socket,
            probe_cache: ProbeCache::new(cache_file),
            has_own_mounts,
            recovery_file,
            sweep_request,
            host_directory,
        })
    }

    /// Parses the policy, or returns the default one. The plugin has already warned of a policy
    /// that does not parse.
    pub fn policy(&self) -> Policy {
        let text = self.spec.policy.as_deref();
        text.and_then(|text| Policy::parse(text).ok())
            .unwrap_or_default()
    }

    /// Returns the way out to the host's file system, if the task is in a container.
    pub fn host_directory(&self) -> Option<&HostDirectory> {
        self.host_directory.as_ref().map(|(directory, _)| directory)
    }

    pub fn is_in_container(&self) -> bool {
        self.host_directory.is_some()
    }

    /// Returns the job id that the user knows. In a heterogeneous job, that is the first
    /// component's.
    pub fn id(&self) -> u32 {
        number("SLURM_JOB_ID").unwrap_or(self.spec.job)
    }

    /// Returns the values of the placeholders in `--nsys-output`.
    pub fn names(&self) -> JobNames {
        JobNames::of_step(self.id(), &self.spec.step.to_string())
    }

    /// Starts this rank's manifest, in memory.
    pub fn new_output(&self, request: &Request) -> RankOutput {
        let spec = &self.spec;
        // SLURM_NTASKS would count the job's tasks under `--preserve-env`.
        let tasks = if spec.step.is_numbered() {
            number("SLURM_STEP_NUM_TASKS").unwrap_or(0)
        } else {
            1
        };
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            job: self.id(),
            step: spec.step.to_string(),
            restart: number("SLURM_RESTART_COUNT").unwrap_or(0),
            rank: spec.rank,
            tasks,
            selected: spec
                .options
                .get(Opt::Ranks)
                .map(|text| String::from_utf8_lossy(text).into()),
            max_ranks: self.prepared.reply.max_ranks,
            node: spec.node.clone(),
            program: self.program.path().display().to_string(),
            command: masking::masked_command(
                self.program
                    .words()
                    .iter()
                    .map(|word| word.to_string_lossy()),
            ),
            started: UNIX_EPOCH.elapsed().ok().map(|time| time.as_secs() as i64),
            job_name: env::var_os("SLURM_JOB_NAME")
                .map(|name| masking::masked_command([name.to_string_lossy()]).concat()),
            array_job: number("SLURM_ARRAY_JOB_ID"),
            array_task: number("SLURM_ARRAY_TASK_ID"),
            gpus: self.prepared.gpus.clone(),
            stage: Stage::Starting,
            has_pmi: ["PMI_RANK", "PMIX_RANK"]
                .iter()
                .any(|name| env::var_os(name).is_some()),
            ..Manifest::default()
        };
        RankOutput::new(manifest, request.ranks.lowest(), spec.first_rank_on_node)
    }

    /// Asks for the sweeper at the step's end. Returns whether it will come, and after the step's
    /// other tasks on this node. The last of those takes all remaining processes with it.
    pub fn request_sweep(&self) -> bool {
        let is_alone = self.spec.profiled_here + self.spec.unprofiled_here == 1;
        let file = self.sweep_request.as_ref().filter(|_| !is_alone);
        file.is_some_and(|mut file| file.write_all(b"\n").is_ok())
    }

    /// With `--stats` or `--export`, nsys converts whatever the site's default is.
    pub fn convert(request: &Request, policy: &Policy) -> Convert {
        let default = (!request.extra.needs_report()).then_some(policy.defaults.convert);
        request.convert.or(default).unwrap_or_default()
    }

    /// nsys's files are written by the program, and so are bound by its `ulimit -f` too.
    pub fn max_size(&self, request: &Request, policy: &Policy) -> MaxSize {
        let wanted = request
            .max_size
            .or(policy.defaults.max_size)
            .unwrap_or(MaxSize::NONE);
        wanted.min(MaxSize(self.state.soft_limit(libc::RLIMIT_FSIZE)))
    }

    /// Tells the sweeper where this rank's data is, in case the runner is killed.
    pub fn write_recovery_record(
        &self,
        request: &Request,
        output: &RankOutput,
        scratch: Option<ScratchFiles>,
    ) {
        if let Some(file) = &self.recovery_file {
            file.append(output, scratch, request.capture.can_repeat());
        }
    }
}

/// Returns the file that has the batch job's errors. A batch script's runner writes to it itself.
fn job_output(spec: &TaskSpec) -> Option<OsString> {
    if spec.step.is_numbered() {
        return spec.job_output.clone().map(OsString::from_vec);
    }
    fs::read_link("/proc/self/fd/2").ok().map(Into::into)
}

/// Finds the plugin's memory file among the descriptors, reads it, and closes it.
fn take_handoff(numbers: &mut Vec<RawFd>) -> Option<Handoff> {
    let name = format!("/memfd:{} (deleted)", handoff::MEMFD_NAME);
    let is_handoff = |fd: &RawFd| {
        fs::read_link(format!("/proc/self/fd/{fd}")).is_ok_and(|link| link.as_os_str() == &*name)
    };
    let fd = numbers.remove(numbers.iter().position(is_handoff)?);
    let _closed_on_return = sys::adopt(fd).ok()?;
    Some(Handoff::decode(
        &fs::read(format!("/proc/self/fd/{fd}")).ok()?,
    ))
}

fn number(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}
