//! Runs the workloads as steps of one job, so that the selftest waits in the queue once.
//!
//! A first step only holds the allocation, and the others overlap with it. Each step's output
//! goes to `NAME.log` in the selftest's folder, and its reports to the folder `NAME`.

use super::record::Record;
use crate::workload::{self, Allocation, Done, Work};
use anyhow::{Context, Result};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use slurm_nsys_analysis::children;
use slurm_nsys_job::manifest::{self, Manifest};
use slurm_nsys_node::paths::on_path;
use slurm_nsys_node::sys;
use slurm_nsys_protocol::text::clean;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// A healthy step takes a few seconds.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
/// How long srun gets to end its step, before it is killed.
const END_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);
/// They stand ahead of the user's options, which can override them.
const DEFAULTS: [&str; 2] = ["--job-name=slurm-nsys-selftest", "--time=10"];
const ONE_TASK: [&str; 2] = ["--nodes=1", "--ntasks=1"];
const UNPROFILED: &str = "--nsys=off";

/// The options that make srun profile this work.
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

pub fn manifest_of(folder: &Path, work: Work) -> Option<Manifest> {
    manifest::read(&folder.join(work.name()).join("rank0000.json")).ok()?
}

/// A command of Slurm that runs in the background, with its output in a log.
struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    /// Waits until the command ends or `is_ready` holds. Tells whether one of them happened in
    /// time.
    fn wait(&mut self, timeout: Duration, is_ready: impl Fn(&Running) -> bool) -> bool {
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && !is_ready(self) {
            if start.elapsed() > timeout {
                return false;
            }
            std::thread::sleep(POLL);
        }
        true
    }

    /// What the workload printed, or else how srun ended.
    fn printed<T: DeserializeOwned>(&mut self) -> Result<T, String> {
        workload::printed(&self.output()).ok_or_else(|| self.failure())
    }

    fn failure(&mut self) -> String {
        let output = self.output();
        let is_news = |line: &&str| !line.trim().is_empty() && !line.starts_with("srun: job ");
        let lines: Vec<&str> = output.lines().filter(is_news).collect();
        let last_lines = clean(&lines[lines.len().saturating_sub(3)..].join(" "), 600);
        match self.child.try_wait() {
            Ok(Some(status)) => format!("srun ended with {status} (\"{last_lines}\")"),
            _ => format!(
                "the step did not end within {} s (\"{last_lines}\")",
                STEP_TIMEOUT.as_secs()
            ),
        }
    }
}

impl Drop for Running {
    /// On SIGTERM, srun ends its step, or withdraws a job that is still pending.
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            sys::send_signal(Pid::from_raw(self.child.id() as i32), libc::SIGTERM);
            if !self.wait(END_TIMEOUT, |_| false) {
                let _ = self.child.kill();
            }
        }
    }
}

pub struct Steps<'a> {
    srun: PathBuf,
    workload: PathBuf,
    folder: &'a Path,
    users_options: &'a [OsString],
    /// Readable once the user has asked the selftest to end. The caller keeps those signals
    /// blocked.
    interrupts: SignalFd,
}

impl<'a> Steps<'a> {
    pub fn new(
        workload: PathBuf,
        folder: &'a Path,
        users_options: &'a [OsString],
    ) -> Result<Steps<'a>> {
        let srun = on_path("srun").context("cannot find srun. Put Slurm's commands on PATH")?;
        let interrupts = SignalFd::with_flags(&children::ending_signals(), SfdFlags::SFD_CLOEXEC)?;
        Ok(Steps {
            srun,
            workload,
            folder,
            users_options,
            interrupts,
        })
    }

    /// Runs all steps, saves their record, and gives the job back. After an interrupt it starts no
    /// further step.
    pub fn run(&self) -> Result<()> {
        let slurm = self.slurm_version()?;
        let mut holder = self
            .start("job", self.holder(), Stdio::piped())
            .context("cannot run srun")?;
        let has_started =
            |holder: &Running| workload::printed::<Allocation>(&holder.output()).is_some();
        if !holder.wait(Duration::from_secs(5), has_started) {
            eprintln!("slurm-nsys: waiting for the job to start. Ctrl-C withdraws it.");
            holder.wait(Duration::MAX, |holder| {
                has_started(holder) || self.is_interrupted()
            });
        }
        let mut record = Record::new(slurm, holder.printed());
        record.save(self.folder)?;
        if let Ok(allocation) = record.allocation.clone() {
            self.run_in(allocation.job, &mut record)?;
            drop(holder.child.stdin.take());
            holder.wait(END_TIMEOUT, |_| false);
        }
        Ok(())
    }

    fn run_in(&self, job: u32, record: &mut Record) -> Result<()> {
        record.before =
            self.finish(self.step(job, "before", &[UNPROFILED.into()], ["look".into()]));
        let mut scratch = Vec::new();
        for work in Work::ALL.into_iter().take_while(|_| !self.is_interrupted()) {
            record.steps.insert(work, self.perform(job, work));
            record.save(self.folder)?;
            match manifest_of(self.folder, work) {
                Some(manifest) => scratch.extend(manifest.scratch().map(OsString::from)),
                // The later steps would leave their reports out of reach too.
                None if work == Work::Whole => break,
                None => {}
            }
        }
        record.after = self.finish(self.step(
            job,
            "after",
            &[UNPROFILED.into()],
            ["look".into()].into_iter().chain(scratch),
        ));
        record.save(self.folder)
    }

    fn perform(&self, job: u32, work: Work) -> Result<Done, String> {
        let mut options: Vec<String> = profile_options(work)
            .iter()
            .map(|option| option.to_string())
            .collect();
        let reports = self
            .folder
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
            self.finish(step)
        }
    }

    fn finish<T: DeserializeOwned>(&self, step: Result<Running, String>) -> Result<T, String> {
        let mut step = step?;
        step.wait(STEP_TIMEOUT, |_| false);
        match step.child.try_wait() {
            Ok(Some(status)) if status.success() => step.printed(),
            _ => Err(step.failure()),
        }
    }

    /// Sends the step the SIGTERM that `scancel JOB` would. The job itself may be the user's, and
    /// must stay.
    fn cancel(&self, mut step: Running) -> Result<Done, String> {
        step.wait(STEP_TIMEOUT, |step| {
            workload::printed::<Done>(&step.output()).is_some()
        });
        let done: Done = step.printed()?;
        let mut scancel = Command::new(self.srun.with_file_name("scancel"));
        scancel.args(["--signal=TERM", &done.step]);
        let _scancel = self
            .start("scancel", scancel, Stdio::null())
            .map_err(|error| format!("cannot run scancel: {error}"))?;
        if step.wait(STEP_TIMEOUT, |_| false) {
            Ok(done)
        } else {
            Err(step.failure())
        }
    }

    fn holder(&self) -> Command {
        let mut srun = Command::new(&self.srun);
        srun.args(DEFAULTS)
            .args(self.users_options)
            .args(ONE_TASK)
            .arg(UNPROFILED);
        // Inside a job of the user's, the holder is one more step of that job.
        if std::env::var_os("SLURM_JOB_ID").is_some()
            && !self.users_options.iter().any(is_exclusive)
        {
            srun.arg("--overlap");
        }
        srun.arg(&self.workload).arg("hold").arg(self.folder);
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
        // srun refuses --exclusive beside --overlap. It has had its effect on the allocation.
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
        let log = self.folder.join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log)?;
        command.stdin(stdin).stdout(file.try_clone()?).stderr(file);
        Ok(Running {
            child: sys::spawn_detached(&mut command, &[])?,
            log,
        })
    }

    fn slurm_version(&self) -> Result<Option<String>> {
        let mut srun = Command::new(&self.srun);
        srun.arg("--version");
        let mut srun = self
            .start("version", srun, Stdio::null())
            .context("cannot run srun")?;
        srun.wait(END_TIMEOUT, |_| false);
        let output = srun.output();
        Ok(output
            .lines()
            .find_map(|line| Some(line.strip_prefix("slurm")?.split(' ').nth(1)?.to_owned())))
    }

    /// The signal stays pending, and takes effect when the caller unblocks it.
    pub fn is_interrupted(&self) -> bool {
        let mut fds = [nix::poll::PollFd::new(
            self.interrupts.as_fd(),
            nix::poll::PollFlags::POLLIN,
        )];
        nix::poll::poll(&mut fds, nix::poll::PollTimeout::ZERO) == Ok(1)
    }
}

/// srun takes any unambiguous start of an option's name.
fn is_exclusive(option: &OsString) -> bool {
    option.as_encoded_bytes().starts_with(b"--exclus")
}
