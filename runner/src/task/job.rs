//! The task as Slurm handed it to the runner.

use super::lease::Lease;
use super::pins::Pins;
use super::program::Program;
use super::state::ProcessState;
use super::sweeper::Trails;
use crate::sys;
use slurm_nsys_job::handoff::{self, Handoff};
use slurm_nsys_job::request::JobNames;
use slurm_nsys_node::probe_cache::ProbeCache;
use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::{env, fs};

pub struct Job {
    pub handoff: Handoff,
    pub node: String,
    pub program: Program,
    pub state: ProcessState,
    /// All that the program inherits, stdio too, each at its own number.
    pub descriptors: Vec<OwnedFd>,
    pub lease: Lease,
    pub trails: Option<Trails>,
    /// The plugin's socket for start and stop commands, until the runner listens on it.
    pub control: Option<OwnedFd>,
    pub answers: ProbeCache,
    /// Kept only if the task has entered a container since the plugin opened it.
    pub host_folder: Option<OwnedFd>,
}

/// The descriptors that are open now.
pub fn open_descriptors() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let mut numbers: Vec<RawFd> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    // One of them was the listing itself.
    numbers.retain(|fd| fs::read_link(format!("/proc/self/fd/{fd}")).is_ok());
    numbers
}

/// The plugin's handoff, if the plugin started us, and every other inherited descriptor.
pub fn inherited() -> Option<(Handoff, Vec<OwnedFd>)> {
    let mut numbers = open_descriptors();
    let name = format!("/memfd:{} (deleted)", handoff::MEMFD_NAME);
    let is_handoff = |fd: &RawFd| {
        fs::read_link(format!("/proc/self/fd/{fd}")).is_ok_and(|link| link.as_os_str() == &*name)
    };
    let fd = numbers.remove(numbers.iter().position(is_handoff)?);
    let _closed_on_return = sys::adopt(fd).ok()?;
    let handoff = Handoff::decode(&fs::read(format!("/proc/self/fd/{fd}")).ok()?);
    Some((
        handoff,
        numbers
            .into_iter()
            .filter_map(|fd| sys::adopt(fd).ok())
            .collect(),
    ))
}

fn number(name: &str) -> Option<u32> {
    env::var(name).ok()?.parse().ok()
}

impl Job {
    pub fn new(
        handoff: Handoff,
        arguments: Vec<OsString>,
        state: ProcessState,
        mut descriptors: Vec<OwnedFd>,
    ) -> Job {
        let mut take = |number: Option<RawFd>| {
            let at = descriptors
                .iter()
                .position(|fd| Some(fd.as_raw_fd()) == number)?;
            Some(descriptors.remove(at))
        };
        drop(take(handoff.descriptors.runner));
        let lease = Lease(take(handoff.descriptors.lease).map(Into::into));
        let (control, answers) = (
            take(handoff.descriptors.control),
            take(handoff.descriptors.probe_cache),
        );
        // In the sweeper's own mount namespace, paths are enough.
        let pins = take(handoff.descriptors.pins).filter(|_| {
            handoff.descriptors.sweeper_namespace != slurm_nsys_job::namespace::mount_namespace()
        });
        let pins = pins.map(|socket| {
            let answers = ProbeCache::new(answers.as_ref().and_then(|file| file.try_clone().ok()));
            Pins { socket, answers }
        });
        let trails = take(handoff.descriptors.recovery).map(|file| Trails {
            file: file.into(),
            pins,
        });
        let answers = ProbeCache::new(answers);
        let host_folder = handoff
            .descriptors
            .host_directory
            .as_ref()
            .and_then(|folder| {
                take(Some(folder.fd)).filter(|_| {
                    slurm_nsys_job::namespace::mount_namespace()
                        .is_some_and(|own| own != folder.namespace)
                })
            });
        let node = handoff.spec.node.clone();
        let first = handoff.spec.program.clone().map(OsString::from_vec);
        let broadcast = format!(
            "slurm_bcast_{}.{}_{node}",
            handoff.spec.job, handoff.spec.step.0
        );
        let program = Program::resolve(first.into_iter().chain(arguments).collect(), &broadcast);
        Job {
            handoff,
            node,
            program,
            state,
            descriptors,
            lease,
            trails,
            control,
            answers,
            host_folder,
        }
    }

    pub fn is_in_container(&self) -> bool {
        self.host_folder.is_some()
    }

    /// The id that the user knows: in a heterogeneous job, the first component's.
    pub fn id(&self) -> u32 {
        number("SLURM_JOB_ID").unwrap_or(self.handoff.spec.job)
    }

    /// Those of the step, or 0 if unknown. With `--preserve-env`, SLURM_NTASKS counts the job's.
    pub fn tasks(&self) -> u32 {
        if self.handoff.spec.step.is_numbered() {
            number("SLURM_STEP_NUM_TASKS").unwrap_or(0)
        } else {
            1
        }
    }

    pub fn restart(&self) -> u32 {
        number("SLURM_RESTART_COUNT").unwrap_or(0)
    }

    pub fn names(&self) -> JobNames {
        let text = |name| env::var_os(name).map(OsString::into_vec);
        let digits = |number: u32| number.to_string().into_bytes();
        JobNames {
            job: digits(self.id()),
            step: self.handoff.spec.step.to_string().into(),
            name: text("SLURM_JOB_NAME").unwrap_or_default(),
            user: text("SLURM_JOB_USER").unwrap_or_else(|| digits(nix::unistd::getuid().as_raw())),
            array_job: digits(number("SLURM_ARRAY_JOB_ID").unwrap_or(self.id())),
            // What Slurm writes for %a outside an array.
            array_task: digits(number("SLURM_ARRAY_TASK_ID").unwrap_or(u32::MAX - 1)),
        }
    }
}
