//! One nsys with its scratch directory: how its commands are started and awaited.

use super::injection_links::InjectionLinks;
use super::log::Log;
use super::perf::Broker;
use super::preload;
use super::scratch::Scratch;
use crate::context::Task;
use crate::output::recovery::ScratchFiles;
use crate::program::descriptors::readable;
use crate::sys;
use crate::watchdog::Watchdog;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_node::linked;
use slurm_nsys_node::lock::NodeLock;
use slurm_nsys_node::nsys::environment::{PRELOAD, Variables, for_nsys, get};
use slurm_nsys_node::nsys::help::Help;
use slurm_nsys_node::nsys::report_file::RESULT_NAME;
use slurm_nsys_node::nsys::{compat, install};
use slurm_nsys_protocol::perf::preload::NO_IMPORTER;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::Hash;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// A rank waits this long for another that is asking nsys, and then asks for itself.
const OTHER_RANK_TIMEOUT: Duration = Duration::from_secs(10);

/// Our preloaded library writes this file in scratch when it stops an importer.
const IMPORTER_RECORD: &str = "importer";

pub struct Session {
    /// The path of nsys.
    pub path: PathBuf,
    pub scratch: Scratch,
    /// The environment of nsys itself, not that of the program.
    pub environment: Variables,
    pub links: InjectionLinks,
    /// This is empty until [`Session::probe`] has run.
    pub version: String,
    /// The flags of `nsys profile`, without those that name the session and the output.
    pub flags: Vec<String>,
    /// The flags that `nsys start` has. Only a manual capture needs them.
    pub start_help: Help,
    /// There is one lock for each GPU whose metrics this rank collects.
    pub gpu_locks: Vec<NodeLock>,
    pub broker: Option<Broker>,
    /// nsys is to leave its captures raw, if our library is preloaded into it.
    pub hides_importer: bool,
    pub conversions: Conversions,
}

#[derive(Default)]
pub struct Conversions {
    /// The raw captures that await the importer.
    pub waiting: Vec<PathBuf>,
    /// Whether a raw capture has been saved since the last manual window.
    pub has_secured: bool,
    /// Why a report could not be put in the place of its raw capture.
    pub unsaved: Option<io::Error>,
    /// The number of results that `slurm-nsys stop` has told the user of.
    pub announced: usize,
}

/// Why a wait for nsys has ended.
pub enum Wait {
    /// The shim has answered.
    Ready,
    Exited(Exit),
    Hung,
    /// The task is being cancelled. The signal stays pending, for the program.
    Interrupted,
    Failed(io::Error),
}

impl From<io::Error> for Wait {
    fn from(error: io::Error) -> Wait {
        Wait::Failed(error)
    }
}

impl Session {
    pub fn new(path: PathBuf, scratch: Scratch) -> Session {
        Session {
            path,
            environment: for_nsys(&env::vars_os().collect(), scratch.path()),
            scratch,
            links: InjectionLinks::default(),
            version: String::new(),
            flags: Vec::new(),
            start_help: Help::default(),
            gpu_locks: Vec::new(),
            broker: None,
            hides_importer: false,
            conversions: Conversions::default(),
        }
    }

    /// Starts over in a new scratch directory, with nothing left of the earlier nsys.
    pub fn renew(&mut self, record: impl FnMut(ScratchFiles)) -> io::Result<()> {
        self.scratch.renew(record)?;
        self.environment = for_nsys(&env::vars_os().collect(), self.scratch.path());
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

    /// Returns whether nsys will run its importer itself.
    pub fn converts_by_itself(&self) -> bool {
        !self.hides_importer || get(&self.environment, PRELOAD.as_ref()).is_none()
    }

    /// Preloads our library into nsys, unless the broker has done so. [`Session::renew`] drops it,
    /// in case nsys cannot load it.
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
            self.scratch.results().join(RESULT_NAME).display()
        )
    }

    /// Returns the arguments of nsys that come before the program's name.
    pub fn profile_arguments(&self) -> Vec<String> {
        [
            &["profile".into()],
            &self.flags[..],
            &[format!("--session-new={}", self.name()), self.output_flag()],
        ]
        .concat()
    }

    /// nsys 2022.4 has one list of sessions for the node, in /dev/shm, but looks for that list's
    /// lock under TMPDIR. With a lock each, ranks corrupt the list, and no nsys starts on the
    /// node again. So all lock one file that every user can open. Later releases use other names.
    pub fn share_session_lock(&self) -> io::Result<()> {
        let directory = self.scratch.path().join("nvidia/nsight_systems");
        let release: String = self
            .version
            .chars()
            .take_while(|c| c.is_ascii_digit() || *c == '.')
            .collect();
        fs::create_dir_all(&directory)?;
        // With any other mode nsys traces nothing. The directory above keeps others out.
        for directory in directory.ancestors().take(2) {
            fs::set_permissions(directory, fs::Permissions::from_mode(0o777))?;
        }
        std::os::unix::fs::symlink(
            "/dev/zero",
            directory.join(format!("SessionManager-{release}.lock")),
        )
    }

    /// Returns a path of our own executable. A container lacks the installed one, and nsys will not
    /// run `/proc/self/fd/N`, so there we make a copy.
    pub fn runner_path(&self) -> io::Result<PathBuf> {
        let copy = self.scratch.path().join("task");
        match env::current_exe() {
            Ok(path) if path.exists() && path.to_str().is_some() => Ok(path),
            _ if copy.exists() => Ok(copy),
            _ => fs::copy("/proc/self/exe", &copy).map(|_| copy),
        }
    }

    /// Returns the session's name, which is unique on the node.
    fn name(&self) -> String {
        self.scratch
            .path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .trim_start_matches('.')
            .to_owned()
    }

    /// The sampler of nsys 2022.4 can miss the command to stop.
    pub fn may_hang_when_sampling(&self) -> bool {
        compat::is_before(&self.version, 2023, 0) && self.samples()
    }

    /// Starts `nsys start`. The flags are repeated, because from the second window on nsys would
    /// fall back to its defaults.
    pub fn spawn_start(&self) -> io::Result<Pid> {
        let own = [
            "start".into(),
            format!("--session={}", self.name()),
            self.output_flag(),
        ];
        self.spawn(
            &[&own[..], &self.start_help.own_words(&self.flags)].concat(),
            &self.scratch.log(),
            &[],
        )
    }

    pub fn spawn_stop(&self) -> io::Result<Pid> {
        self.spawn(
            &["stop".into(), format!("--session={}", self.name())],
            &self.scratch.log(),
            &[],
        )
    }

    /// Returns the importer that nsys has tried to run and was kept from, and its library path.
    pub fn hidden_importer(&self) -> Option<(PathBuf, OsString)> {
        let record = fs::read(self.scratch.path().join(IMPORTER_RECORD)).ok()?;
        let mut parts = record.split(|byte| *byte == 0).map(OsStr::from_bytes);
        Some((parts.next()?.into(), parts.next()?.into()))
    }

    /// If our nsys is a wrapper script, its path says little about where the importer is.
    pub fn importer(&self) -> Option<PathBuf> {
        let hidden = || self.hidden_importer().map(|(path, _)| path);
        match linked::libraries(&self.path) {
            Some(_) => install::importer(&self.path).or_else(hidden),
            None => hidden().or_else(|| install::importer(&self.path)),
        }
    }

    pub fn spawn_importer(&self, importer: &Path, raw: &Path, report: &Path) -> io::Result<Pid> {
        let mut command = self.command(importer, &self.scratch.log())?;
        let libraries = self
            .hidden_importer()
            .map(|(_, path)| path)
            .filter(|path| !path.is_empty());
        command.envs(libraries.map(|path| ("LD_LIBRARY_PATH", path)));
        command.arg("-i").arg(raw).arg("-o").arg(report);
        self.start(&mut command, &[])
    }

    pub fn spawn(&self, arguments: &[String], stdout: &Path, keep: &[RawFd]) -> io::Result<Pid> {
        let mut command = self.command(&self.path, stdout)?;
        let record = self
            .hides_importer
            .then(|| self.scratch.path().join(IMPORTER_RECORD));
        command
            .args(arguments)
            .envs(record.map(|path| (NO_IMPORTER, path)));
        self.start(&mut command, keep)
    }

    fn command(&self, program: &Path, stdout: &Path) -> io::Result<Command> {
        let append = |path: &Path| File::options().create(true).append(true).open(path);
        let mut command = Command::new(program);
        command.env_clear().envs(self.environment.iter().cloned());
        command
            .stdin(Stdio::null())
            .stdout(append(stdout)?)
            .stderr(append(&self.scratch.log())?);
        // nsys cannot start in a directory whose path is not UTF-8. The program still starts there.
        if env::current_dir().is_ok_and(|path| path.to_str().is_none()) {
            command.current_dir(self.scratch.path());
        }
        Ok(command)
    }

    fn start(&self, command: &mut Command, keep: &[RawFd]) -> io::Result<Pid> {
        let broker = self.broker.iter().map(|broker| broker.socket.as_raw_fd());
        let child = sys::spawn_detached(
            command,
            &broker.chain(keep.iter().copied()).collect::<Vec<_>>(),
        )?;
        Ok(Pid::from_raw(child.id() as i32))
    }

    /// Waits until nsys exits or hangs, or until `ready` can be read. This is for the time before
    /// the program starts. Unlike `child::run`, it leaves nsys running and notices a cancellation.
    pub fn wait(&self, nsys: Pid, ready: Option<BorrowedFd>) -> io::Result<Wait> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?;
        let cancels =
            SignalFd::with_flags(&SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]), flags)?;
        let fds: Vec<BorrowedFd> = [children.as_fd(), cancels.as_fd()]
            .into_iter()
            .chain(ready)
            .collect();
        let mut watchdog = Watchdog::for_start(Instant::now());
        loop {
            if let Some((_, ended)) = sys::ended_child(Some(nsys), true) {
                return Ok(Wait::Exited(ended.exit));
            }
            if watchdog.has_hung(Instant::now(), || self.scratch.activity()) {
                return Ok(Wait::Hung);
            }
            match readable(&fds, Some(watchdog.until_next_tick(Instant::now())))[..] {
                [_, true, ..] => return Ok(Wait::Interrupted),
                [_, _, true] => return Ok(Wait::Ready),
                _ => children.read_signal()?,
            };
        }
    }

    /// Says why nsys did not get as far as the program.
    pub fn explain(&self, wait: Wait, node: &str) -> Notice {
        let what = match wait {
            Wait::Interrupted => {
                return Notice::new(
                    Code::NsysDidNotStart,
                    "the task was told to stop while nsys was starting.",
                    "",
                );
            }
            Wait::Exited(exit) => format!(
                "{exit} before the program started{}",
                self.log().quoted_tail()
            ),
            Wait::Hung | Wait::Ready => "hung before the program started".into(),
            Wait::Failed(error) => format!("could not be started: {error}"),
        };
        Notice::new(
            Code::NsysDidNotStart,
            format!("{} on {node} {what}.", self.path.display()),
            "Check --nsys-args, or choose another nsys with --nsys-use.",
        )
    }

    pub fn log(&self) -> Log {
        Log::read(&self.scratch.log())
    }

    /// Runs nsys with these arguments alone, and returns its output.
    fn ask(&self, arguments: &[&str], node: &str) -> Result<String, Notice> {
        let answer = self.scratch.path().join("answer");
        let _ = fs::remove_file(&answer);
        let arguments: Vec<String> = arguments.iter().map(|word| word.to_string()).collect();
        let ended = self
            .spawn(&arguments, &answer, &[])
            .and_then(|nsys| self.wait(nsys, None));
        match ended.unwrap_or_else(Wait::Failed) {
            Wait::Exited(Exit::Code(0)) => Ok(Log::read(&answer).0),
            other => Err(self.explain(other, node)),
        }
    }

    /// Runs nsys with `arguments`, and returns its output. The result is cached for all ranks on
    /// the node, keyed by the nsys binary, the arguments and `extra_key`.
    pub fn ask_cached(
        &self,
        arguments: &[&str],
        extra_key: impl Hash,
        task: &Task,
    ) -> Result<String, Notice> {
        // In two containers, one path can be two files.
        let file = self
            .path
            .metadata()
            .map(|file| (file.dev(), file.ino()))
            .ok();
        let key = (&self.path, file, arguments, extra_key);
        task.probe_cache.once(key, OTHER_RANK_TIMEOUT, || {
            self.ask(arguments, &task.spec.node)
        })
    }

    /// Learns the install's version, and returns the flags that it has.
    pub fn probe(&mut self, task: &Task) -> Result<Help, Notice> {
        self.version = compat::version_in(&self.ask_cached(&["--version"], (), task)?);
        let help = Help::parse(&self.ask_cached(&["profile", "--help"], (), task)?);
        compat::lacks_a_flag(&self.path, &help, &task.spec.node).map_or(Ok(help), Err)
    }
}
