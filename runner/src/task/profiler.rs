//! Runs nsys in its scratch folder, and waits for it without ever hanging.

use super::channel::readable;
use super::fuse::Fuse;
use super::job::Job;
use super::perf::Broker;
use super::scratch::Scratch;
use super::supervisor::forward::Unsaved;
use super::watchdog::{START_TICKS, Watchdog};
use super::{preload, results};
use crate::sys;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_node::nsys::environment::Variables;
use slurm_nsys_node::nsys::help::Help;
use slurm_nsys_node::nsys::{compat, install};
use slurm_nsys_protocol::text::clean;
use std::fs::{self, File};
use std::hash::Hash;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

/// The most that is read of any output of nsys.
const MAX_OUTPUT: u64 = 1 << 20;
/// How long a rank waits for the one that asks nsys, before it asks too.
const OTHER_RANKS_PATIENCE: Duration = Duration::from_secs(10);

pub struct Profiler {
    pub path: PathBuf,
    pub scratch: Scratch,
    pub environment: Variables,
    pub fuse: Fuse,
    /// Known after the probe.
    pub version: String,
    /// The plan's.
    pub flags: Vec<String>,
    /// The flags of `nsys start`, for a manual capture.
    pub start_help: Help,
    /// On the GPUs whose metrics it collects.
    pub claims: Vec<UnixDatagram>,
    pub broker: Option<Broker>,
    pub unsaved: Unsaved,
}

/// Why a wait for nsys ended.
pub enum Wait {
    Ready,
    Exited(Exit),
    Hung,
    /// The task is being cancelled. The signal stays pending, for the program.
    Interrupted,
}

impl Profiler {
    pub fn new(path: PathBuf, scratch: Scratch, user: &Variables) -> Profiler {
        let environment = slurm_nsys_node::nsys::environment::for_nsys(user, scratch.path());
        Profiler {
            path,
            scratch,
            environment,
            fuse: Fuse::default(),
            version: String::new(),
            flags: Vec::new(),
            start_help: Help::default(),
            claims: Vec::new(),
            broker: None,
            unsaved: Unsaved::default(),
        }
    }

    /// Starts over in a new scratch folder, with nothing left of the earlier nsys.
    pub fn renew(&mut self, user: &Variables) -> io::Result<()> {
        self.scratch = self.scratch.another()?;
        self.environment = slurm_nsys_node::nsys::environment::for_nsys(user, self.scratch.path());
        self.broker
            .take()
            .map_or(Ok(()), |broker| self.connect(broker))
    }

    /// From now on, each nsys opens its perf events through the broker.
    pub fn connect(&mut self, broker: Broker) -> io::Result<()> {
        let variables = broker.install(self.scratch.path())?;
        self.environment
            .retain(|(name, _)| variables.iter().all(|(ours, _)| ours != name));
        self.environment.extend(variables);
        self.broker = Some(broker);
        Ok(())
    }

    /// With a broker the library is there already. `renew` drops it, in case nsys cannot load it.
    pub fn preload(&mut self) {
        if self.broker.is_none() && preload::library().is_file() {
            self.environment
                .extend(preload::install(self.scratch.path()));
        }
    }

    fn samples(&self) -> bool {
        !self.flags.iter().any(|flag| flag == "--sample=none")
    }

    fn output_flag(&self) -> String {
        format!(
            "--output={}",
            self.scratch.results().join(results::NAME).display()
        )
    }

    /// All that comes before the program.
    pub fn profile_arguments(&self) -> Vec<String> {
        [
            &["profile".into()],
            &self.flags[..],
            &[
                format!("--session-new={}", self.session()),
                self.output_flag(),
            ],
        ]
        .concat()
    }

    /// nsys 2022.4 has one list of sessions for the node, in /dev/shm, but looks for that list's
    /// lock under TMPDIR. With a lock each, ranks corrupt the list, and no nsys starts on the
    /// node again. So all lock one file that every user can open. Later releases use other names.
    pub fn share_session_lock(&self) -> io::Result<()> {
        let folder = self.scratch.path().join("nvidia/nsight_systems");
        let release: String = self
            .version
            .chars()
            .take_while(|c| c.is_ascii_digit() || *c == '.')
            .collect();
        fs::create_dir_all(&folder)?;
        // With any other mode nsys traces nothing. The folder above keeps others out.
        for folder in folder.ancestors().take(2) {
            fs::set_permissions(folder, fs::Permissions::from_mode(0o777))?;
        }
        std::os::unix::fs::symlink(
            "/dev/zero",
            folder.join(format!("SessionManager-{release}.lock")),
        )
    }

    /// A path of our own binary. A container lacks the real one, and nsys will not run a
    /// descriptor's.
    pub fn runner_path(&self) -> io::Result<PathBuf> {
        let copy = self.scratch.path().join("task");
        match std::env::current_exe() {
            Ok(path) if path.exists() && path.to_str().is_some() => Ok(path),
            _ if copy.exists() => Ok(copy),
            _ => fs::copy("/proc/self/exe", &copy).map(|_| copy),
        }
    }

    /// Unique on the node.
    fn session(&self) -> String {
        self.scratch
            .path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// The sampler of nsys 2022.4 can miss the order to stop.
    pub fn may_hang_when_sampling(&self) -> bool {
        compat::is_before(&self.version, 2023, 0) && self.samples()
    }

    /// Starts `nsys start`. From its second time on, it would fall back to nsys's defaults.
    pub fn start(&self) -> io::Result<Pid> {
        let own = [
            "start".into(),
            format!("--session={}", self.session()),
            self.output_flag(),
        ];
        self.spawn(
            &[&own[..], &self.start_help.own_words(&self.flags)].concat(),
            &self.scratch.log(),
            &[],
        )
    }

    /// Starts `nsys stop`.
    pub fn stop(&self) -> io::Result<Pid> {
        self.spawn(
            &["stop".into(), format!("--session={}", self.session())],
            &self.scratch.log(),
            &[],
        )
    }

    pub fn importer(&self) -> Option<PathBuf> {
        install::importer(&self.path)
    }

    /// Starts the importer.
    pub fn import(&self, raw: &Path, report: &Path) -> io::Result<Pid> {
        let arguments = [
            "-i".into(),
            raw.display().to_string(),
            "-o".into(),
            report.display().to_string(),
        ];
        self.spawn_program(
            &self.importer().ok_or(io::ErrorKind::NotFound)?,
            &arguments,
            &self.scratch.log(),
            &[],
        )
    }

    pub fn spawn(&self, arguments: &[String], stdout: &Path, keep: &[RawFd]) -> io::Result<Pid> {
        self.spawn_program(&self.path, arguments, stdout, keep)
    }

    fn spawn_program(
        &self,
        program: &Path,
        arguments: &[String],
        stdout: &Path,
        keep: &[RawFd],
    ) -> io::Result<Pid> {
        let append = |path: &Path| File::options().create(true).append(true).open(path);
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(self.environment.iter().cloned());
        command
            .stdin(Stdio::null())
            .stdout(append(stdout)?)
            .stderr(append(&self.scratch.log())?);
        let broker = self.broker.iter().map(|broker| broker.socket.as_raw_fd());
        let child = sys::spawn_detached(
            &mut command,
            &broker.chain(keep.iter().copied()).collect::<Vec<_>>(),
        )?;
        Ok(Pid::from_raw(child.id() as i32))
    }

    /// Before the program starts: waits until nsys exits, or `ready` can be read.
    pub fn wait(&self, nsys: Pid, ready: Option<BorrowedFd>) -> io::Result<Wait> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?;
        let cancels =
            SignalFd::with_flags(&SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]), flags)?;
        let fds: Vec<BorrowedFd> = [children.as_fd(), cancels.as_fd()]
            .into_iter()
            .chain(ready)
            .collect();
        let mut watchdog = Watchdog::new(START_TICKS);
        loop {
            if let Some((_, ended)) = sys::ended_child(Some(nsys), true) {
                return Ok(Wait::Exited(ended.exit));
            }
            if watchdog.has_hung(&self.scratch) {
                return Ok(Wait::Hung);
            }
            match readable(&fds, Some(watchdog.until_next_tick()))[..] {
                [_, true, ..] => return Ok(Wait::Interrupted),
                [_, _, true] => return Ok(Wait::Ready),
                _ => children.read_signal()?,
            };
        }
    }

    /// Says why nsys did not get as far as the program.
    pub fn explain(&self, wait: io::Result<Wait>, node: &str) -> String {
        let nsys = self.path.display();
        let what = match wait {
            Ok(Wait::Interrupted) => {
                return "the task was told to stop while nsys was starting.".into();
            }
            Ok(Wait::Exited(exit)) => {
                format!("{exit} before the program started{}", self.last_words())
            }
            Ok(Wait::Hung | Wait::Ready) => "hung before the program started".into(),
            Err(error) => format!("could not be started: {error}"),
        };
        format!(
            "{nsys} on {node} {what}. Check --nsys-args, or choose another nsys with --nsys-use."
        )
    }

    /// What nsys prints when it is run with these arguments alone.
    fn ask(&self, arguments: &[&str], node: &str) -> Result<String, String> {
        let answer = self.scratch.path().join("answer");
        let _ = fs::remove_file(&answer);
        let arguments: Vec<String> = arguments.iter().map(|word| word.to_string()).collect();
        match self
            .spawn(&arguments, &answer, &[])
            .and_then(|nsys| self.wait(nsys, None))
        {
            Ok(Wait::Exited(Exit::Code(0))) => Ok(tail(&answer)),
            other => Err(self.explain(other, node)),
        }
    }

    /// The same, but only one of the node's ranks asks, of those that have this nsys and agree in
    /// `also`.
    pub fn ask_once(
        &self,
        arguments: &[&str],
        also: impl Hash,
        job: &Job,
    ) -> Result<String, String> {
        // In two containers, one path can be two files.
        let file = self
            .path
            .metadata()
            .map(|file| (file.dev(), file.ino()))
            .ok();
        job.answers.once(
            (&self.path, file, arguments, also),
            OTHER_RANKS_PATIENCE,
            || self.ask(arguments, &job.node),
        )
    }

    /// Learns the install's version, and gives the flags that it has.
    pub fn probe(&mut self, job: &Job) -> Result<Help, String> {
        self.version = compat::version_in(&self.ask_once(&["--version"], (), job)?);
        let help = Help::parse(&self.ask_once(&["profile", "--help"], (), job)?);
        compat::lacks_a_flag(&self.path, &help, &job.node).map_or(Ok(help), |why| Err(why.into()))
    }

    pub fn log(&self) -> String {
        tail(&self.scratch.log())
    }

    /// By the last progress bar.
    pub fn percent_done(&self) -> Option<u8> {
        self.log()
            .rsplit_once('%')?
            .0
            .rsplit(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    }

    /// ` ("...")` with the last lines, or nothing.
    pub fn last_words(&self) -> String {
        Some(self.last_lines())
            .filter(|words| !words.is_empty())
            .map_or(String::new(), |words| format!(" (\"{words}\")"))
    }

    /// The end of the log, less progress bars, usage and lines of brackets.
    pub fn last_lines(&self) -> String {
        let log = self.log();
        let noise = [
            "[",
            "usage:",
            "Try 'nsys",
            "Generat",
            "Collecting data",
            "/",
        ];
        let lines: Vec<&str> = (log.split(['\n', '\r']).map(str::trim))
            .filter(|line| {
                line.contains(char::is_alphanumeric)
                    && !noise.iter().any(|start| line.starts_with(start))
            })
            .collect();
        clean(&lines[lines.len().saturating_sub(3)..].join(" "), 400)
    }
}

fn tail(path: &Path) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = File::open(path) {
        // This fails on a shorter file, which is then read from its start.
        let _ = file.seek(SeekFrom::End(-(MAX_OUTPUT as i64)));
        let _ = file.take(MAX_OUTPUT).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
