//! Runs the workloads as steps of one job, so that the selftest waits in the queue once.
//!
//! A first step only holds the allocation, and the others overlap with it. Each step's output
//! goes to `NAME.log` in the selftest's directory, and its reports to the directory `NAME`.

use super::record::{Record, manifest_of};
use super::srun::{END_TIMEOUT, Running, STEP_TIMEOUT};
use crate::stdout;
use crate::workload::node::Node;
use crate::workload::spec::{self, Allocation, Done, Work};
use anyhow::{Context, Result};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use slurm_nsys_analysis::cleanup;
use slurm_nsys_node::child::Limit;
use slurm_nsys_node::paths::on_path;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

/// These options stand ahead of the user's, which can override them.
const DEFAULT_OPTIONS: [&str; 2] = ["--job-name=slurm-nsys-selftest", "--time=10"];
const ONE_TASK: [&str; 2] = ["--nodes=1", "--ntasks=1"];
const UNPROFILED: &str = "--nsys=off";

/// Returns the options that make srun profile this work.
fn profile_options(work: Work) -> &'static [&'static str] {
    match work {
        Work::Plain => &[],
        Work::Whole => &["--nsys=cuda", "--nsys-capture=all"],
        Work::Cublas => &[
            "--nsys=cuda,cublas",
            "--nsys-capture=all",
            "--nsys-sample=none",
        ],
        Work::Window => &[
            "--nsys=cuda",
            "--nsys-capture=cuda-api",
            "--nsys-sample=none",
        ],
        Work::Cancel => &["--nsys=cuda", "--nsys-capture=all", "--nsys-sample=none"],
        Work::Metrics => &[
            "--nsys=cuda",
            "--nsys-capture=all",
            "--nsys-sample=none",
            "--nsys-gpu-metrics",
        ],
    }
}

pub struct Steps<'a> {
    srun: PathBuf,
    workload: PathBuf,
    directory: &'a Path,
    users_options: &'a [OsString],
    /// This becomes readable once the user has asked the selftest to end. The caller keeps those
    /// signals blocked.
    interrupts: SignalFd,
}

impl<'a> Steps<'a> {
    pub fn new(
        workload: PathBuf,
        directory: &'a Path,
        users_options: &'a [OsString],
    ) -> Result<Steps<'a>> {
        let srun = on_path("srun").context("cannot find srun. Put Slurm's commands on PATH")?;
        let interrupts =
            SignalFd::with_flags(&cleanup::termination_signals(), SfdFlags::SFD_CLOEXEC)?;
        Ok(Steps {
            srun,
            workload,
            directory,
            users_options,
            interrupts,
        })
    }

    /// Runs all steps, saves their record, and gives the job back. After an interrupt it starts no
    /// further step.
    pub fn run(&self) -> Result<()> {
        let slurm = self.slurm_version()?;
        // The holder keeps the allocation until this pipe closes.
        let (holders_stdin, keep_alive) = io::pipe().context("cannot run srun")?;
        let mut holder = self
            .start("job", self.holder(), holders_stdin.into())
            .context("cannot run srun")?;
        let has_started = |output: &str| spec::printed::<Allocation>(output).is_some();
        if !holder.wait_until(Limit::after(Duration::from_secs(5)), has_started) {
            stdout::note("slurm-nsys: waiting for the job to start. Ctrl-C withdraws it.");
            holder.wait_until(Limit::Never, |output| {
                has_started(output) || self.is_interrupted()
            });
        }
        let mut record = Record::new(slurm, holder.printed());
        record.save(self.directory)?;
        if let Ok(allocation) = record.allocation.clone() {
            self.run_in(allocation.job, &mut record)?;
            drop(keep_alive);
            holder.wait(END_TIMEOUT);
        }
        Ok(())
    }

    fn run_in(&self, job: u32, record: &mut Record) -> Result<()> {
        record.before = self.look(job, "before", Vec::new());
        let mut scratch = Vec::new();
        for work in Work::ALL.into_iter().take_while(|_| !self.is_interrupted()) {
            record.steps.insert(work, self.perform(job, work));
            record.save(self.directory)?;
            match manifest_of(self.directory, work) {
                Some(manifest) => scratch.extend(manifest.scratch().map(OsString::from)),
                // If this step's reports are out of reach, those of the later steps would be too.
                None if work == Work::Whole => break,
                None => {}
            }
        }
        record.after = self.look(job, "after", scratch);
        record.save(self.directory)
    }

    /// Runs a step that reports the node's settings, and which of the `scratch` directories exist.
    fn look(&self, job: u32, name: &str, scratch: Vec<OsString>) -> Result<Node, String> {
        let arguments = ["look".into()].into_iter().chain(scratch);
        self.step(job, name, &[UNPROFILED.into()], arguments)?
            .finish()
    }

    fn perform(&self, job: u32, work: Work) -> Result<Done, String> {
        let mut options: Vec<String> = profile_options(work)
            .iter()
            .map(|option| option.to_string())
            .collect();
        let reports = self
            .directory
            .join(work.name())
            .to_string_lossy()
            .replace('%', "%%");
        match work {
            Work::Plain => options.push(UNPROFILED.into()),
            _ => options.extend([
                "--nsys-ranks=all".into(),
                format!("--nsys-output={reports}"),
            ]),
        }
        let step = self.step(job, work.name(), &options, [work.name().into()]);
        if work == Work::Cancel {
            self.cancel(step?)
        } else {
            step?.finish()
        }
    }

    /// Sends the step the SIGTERM that `scancel JOB` would. The job itself may be the user's, and
    /// must stay.
    fn cancel(&self, mut step: Running) -> Result<Done, String> {
        step.wait_until(Limit::after(STEP_TIMEOUT), |output| {
            spec::printed::<Done>(output).is_some()
        });
        let done: Done = step.printed()?;
        let mut scancel = Command::new(self.srun.with_file_name("scancel"));
        scancel.args(["--signal=TERM", &done.step]);
        let _scancel = self
            .start("scancel", scancel, Stdio::null())
            .map_err(|error| format!("cannot run scancel: {error}"))?;
        if step.wait(STEP_TIMEOUT) {
            Ok(done)
        } else {
            Err(step.failure())
        }
    }

    fn holder(&self) -> Command {
        let mut srun = Command::new(&self.srun);
        srun.args(DEFAULT_OPTIONS)
            .args(self.users_options)
            .args(ONE_TASK)
            .arg(UNPROFILED);
        // Inside a job of the user's, the holder is one more step of that job.
        if std::env::var_os("SLURM_JOB_ID").is_some()
            && !self.users_options.iter().any(is_exclusive)
        {
            srun.arg("--overlap");
        }
        srun.arg(&self.workload).arg("hold").arg(self.directory);
        srun
    }

    fn step(
        &self,
        job: u32,
        name: &str,
        options: &[String],
        arguments: impl IntoIterator<Item = OsString>,
    ) -> Result<Running, String> {
        let mut srun = Command::new(&self.srun);
        // srun refuses --exclusive together with --overlap. The option has already had its effect
        // on the allocation.
        srun.args(
            self.users_options
                .iter()
                .filter(|option| !is_exclusive(option)),
        )
        .env_remove("SLURM_EXCLUSIVE");
        srun.args([&format!("--jobid={job}"), "--overlap"])
            .args(ONE_TASK)
            .args(options);
        srun.arg(&self.workload).args(arguments);
        self.start(name, srun, Stdio::null())
            .map_err(|error| format!("cannot run srun: {error}"))
    }

    fn start(&self, name: &str, mut command: Command, stdin: Stdio) -> io::Result<Running> {
        command.stdin(stdin);
        Running::start(command, self.directory.join(format!("{name}.log")))
    }

    fn slurm_version(&self) -> Result<Option<String>> {
        let mut srun = Command::new(&self.srun);
        srun.arg("--version");
        let mut srun = self
            .start("version", srun, Stdio::null())
            .context("cannot run srun")?;
        srun.wait(END_TIMEOUT);
        let output = srun.output();
        Ok(output
            .lines()
            .find_map(|line| Some(line.strip_prefix("slurm")?.split(' ').nth(1)?.to_owned())))
    }

    /// Tells whether the user has asked the selftest to end. The signal stays pending, and takes
    /// effect when the caller unblocks it.
    pub fn is_interrupted(&self) -> bool {
        let mut fds = [nix::poll::PollFd::new(
            self.interrupts.as_fd(),
            nix::poll::PollFlags::POLLIN,
        )];
        nix::poll::poll(&mut fds, nix::poll::PollTimeout::ZERO) == Ok(1)
    }
}

/// Tells whether an option is `--exclusive`. srun accepts any unambiguous start of an option's
/// name.
fn is_exclusive(option: &OsString) -> bool {
    option.as_encoded_bytes().starts_with(b"--exclus")
}
