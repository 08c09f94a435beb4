//! The kit's own `srun` and `scancel`, for a machine on which Slurm does not start.
//!
//! `srun` does the plugin's part for one task, and then becomes the real runner. So the same
//! workloads run, and all but Slurm and the plugin is tested. A step's id is its runner's pid.

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use slurm_nsys_job::handoff::{Handoff, MEMFD_NAME, TaskSpec};
use slurm_nsys_policy::file;
use slurm_nsys_protocol::options::{Opt, RawOptions};
use slurm_nsys_protocol::step::StepId;
use std::fs::File;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

const NODE: &str = "gpu-kit";
const JOB: u32 = 1;

/// Every option must be one word. Those that are not ours are ignored.
pub fn srun(kit: &Path, words: &[String]) -> Result<ExitCode> {
    let (flags, program) = words.split_at(
        words
            .iter()
            .take_while(|word| word.starts_with("--"))
            .count(),
    );
    ensure!(
        !program.is_empty(),
        "this srun stands in for Slurm, and only runs programs"
    );
    let mut options = RawOptions::new();
    for flag in flags {
        let (name, value) = flag[2..].split_once('=').unwrap_or((&flag[2..], ""));
        if let Some(opt) = Opt::ALL.into_iter().find(|opt| opt.name() == name) {
            options.set(opt, value.as_bytes());
        }
    }
    let step = std::process::id();
    let variables = [
        ("SLURM_JOB_ID", JOB.to_string()),
        ("SLURM_STEP_ID", step.to_string()),
        ("SLURMD_NODENAME", NODE.into()),
    ];
    if options.is_empty() || options.is_off() {
        return Err(Command::new(&program[0])
            .args(&program[1..])
            .envs(variables)
            .exec()
            .into());
    }

    let libexec = kit.join("usr/libexec/slurm-nsys");
    let policy = file::read_installed().ok().flatten();
    let spec = TaskSpec {
        profiled_here: 1,
        options,
        policy,
        job: JOB,
        step: StepId(step),
        node: NODE.into(),
        ..TaskSpec::default()
    };
    let runner = File::open(libexec.join("task"))?;
    fcntl(&runner, FcntlArg::F_SETFD(FdFlag::empty()))?;
    let mut handoff = prepare(&libexec, spec)?;
    handoff.descriptors.runner = Some(runner.as_raw_fd());
    let mut memory_file = File::from(memfd_create(MEMFD_NAME, MFdFlags::empty())?);
    memory_file.write_all(&handoff.encode())?;
    Err(Command::new(libexec.join("task"))
        .args(program)
        .envs(variables)
        .exec()
        .into())
}

/// Lets `prepare` add the task's GPUs. The kit has no helper, so there is never a lease to hold.
fn prepare(libexec: &Path, spec: TaskSpec) -> Result<Handoff> {
    let ((lease, helpers_end), (mut ours, theirs)) = (UnixStream::pair()?, UnixStream::pair()?);
    fcntl(&lease, FcntlArg::F_SETFD(FdFlag::empty()))?;
    let mut question = Handoff {
        spec,
        ..Handoff::default()
    };
    question.descriptors.lease = Some(lease.as_raw_fd());
    ours.write_all(&question.encode())?;
    ours.shutdown(Shutdown::Write)?;
    let mut prepare = Command::new(libexec.join("prepare"));
    let status = prepare
        .stdin(OwnedFd::from(theirs))
        .stdout(OwnedFd::from(helpers_end))
        .status()?;
    ensure!(status.success(), "prepare failed: {status}");
    drop(prepare);
    let mut answer = Vec::new();
    ours.read_to_end(&mut answer)?;
    Ok(Handoff::decode(&answer))
}

/// Takes only `--signal=TERM JOB.STEP`.
pub fn scancel(words: &[String]) -> Result<ExitCode> {
    let step = words
        .last()
        .and_then(|step| step.split_once('.')?.1.parse().ok())
        .filter(|pid| *pid > 1);
    kill(
        Pid::from_raw(step.context("this scancel stands in for Slurm, and takes only a step")?),
        Signal::SIGTERM,
    )?;
    Ok(ExitCode::SUCCESS)
}
