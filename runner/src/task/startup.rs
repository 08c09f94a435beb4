//! Gets from the request to a program that runs under nsys. Any error here means that the
//! program has not run, and never will under this nsys.

use super::SHIM_FLAG;
use super::channel::{Channel, Go, Hello, Started};
use super::environment::{self, Variables};
use super::fuse::Fuse;
use super::job::Job;
use super::metrics;
use super::perf::Broker;
use super::profiler::{Profiler, Wait};
use super::record::Record;
use super::scratch::Scratch;
use crate::manifest;
use crate::nsys::plan::{self, Node};
use crate::nsys::{install, mpi, secrets};
use crate::sys;
use nix::fcntl::{OFlag, open};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::Mode;
use nix::sys::termios::tcgetsid;
use nix::unistd::{Pid, getpid};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_policy::injection;
use slurm_nsys_policy::request::{Api, ParanoidLevel, Request, Sample};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

/// The agent of nsys 2023.4 now and then crashes as it starts.
const START_TRIES: u32 = 3;
/// How long the shim may take over one message.
const SHIM_PATIENCE: Duration = Duration::from_secs(60);
/// Without it, MPI tracing waits for every rank to take part, profiled or not.
const MPI_WITHOUT_COLLECTIVES: &str = "NSYS_MPI_STORE_TEAMS_PER_RANK";

pub struct Running {
    pub nsys: Pid,
    pub program: Pid,
    pub channel: Channel,
}

/// Finds nsys, and settles what it will be asked.
pub fn prepare(job: &Job, request: &Request, record: &mut Record) -> Result<Profiler, String> {
    let policy = job.handoff.policy.as_deref().and_then(|text| Policy::parse(text).ok()).unwrap_or_default();
    job.handoff.notes.iter().for_each(|note| record.warn_once(note.clone()));
    record.open_folder(&install::absolute(&request.output.expand(&job.names())))?;
    if job.handoff.reply.denied {
        return Err(format!("the policy does not allow you to profile on {}. Ask your operators.", job.node));
    }
    let path = install::choose(&request.install, &policy.installs, &job.node)?;
    let mut notes = Vec::new();
    let scratch = Scratch::create(policy.defaults.scratch.as_ref().map(|site| site.path()), &job.node, &mut notes);
    notes.into_iter().for_each(|note| record.warn_once(note));
    let mut profiler = Profiler::new(path, scratch?, &env::vars_os().collect());

    let help = profiler.probe(&job.node)?;
    let job_perf = job.handoff.reply.job_perf.map(|level| {
        let broker = Broker::new(level, job.lease.receive_broker())?;
        profiler.connect(broker).map(|()| level).map_err(|error| format!("scratch failed: {error}. Free some room"))
    });
    let node = Node::probe(&job.node, job.handoff.reply.no_perf.clone(), job_perf);
    let mut plan = plan::decide(request, &policy.defaults.trace, &help, &node, || mpi::linked_by(job.program.path()));
    request.gpu_metrics.into_iter().for_each(|wanted| metrics::add(wanted, job, &help, &mut profiler, &mut plan));
    plan.granted.leases = job.handoff.reply.leases.clone();
    let unmet = [&job.handoff.unmet[..], &plan.unmet].concat();
    if request.strict && !unmet.is_empty() {
        return Err(unmet.join(" "));
    }
    let secrets = plan.records_environment.then(|| secrets::warning(env::vars_os())).flatten();
    let daemon = mpi::is_launcher_daemon(job.program.path()).then(|| {
        "mpirun starts one daemon for each node, so there is one report for each node, with all its ranks. \
         For one report for each rank, start the program with srun."
            .to_owned()
    });
    unmet.into_iter().chain(secrets).chain(daemon).for_each(|warning| record.warn_once(warning));

    profiler.flags = plan.flags;
    record.manifest.granted = Some(plan.granted);
    Ok(profiler)
}

/// Starts nsys, and has its shim start the program.
pub fn launch(job: &Job, strict: bool, profiler: &mut Profiler, record: &mut Record) -> Result<Running, String> {
    let mut started = start_nsys(job, profiler, record);
    for attempt in 2..=START_TRIES {
        if !matches!(started, Err(Ok(Wait::Exited(_)))) {
            break;
        }
        if attempt == START_TRIES && !strict {
            metrics::give_up(profiler, record);
        }
        if profiler.renew(&env::vars_os().collect()).is_ok() {
            started = start_nsys(job, profiler, record);
        }
    }
    let (nsys, channel) = started.map_err(|wait| profiler.explain(wait, &job.node))?;
    check_broker(strict, profiler, record)?;
    record.tell(false);
    let terminal = job.descriptors.iter().find(|fd| tcgetsid(fd) == Ok(getpid())).map(AsRawFd::as_raw_fd);
    let sent = send_go_ahead(job, profiler, record, &channel, terminal);
    let started = sent.and_then(|()| channel.receive()).or_else(|error| {
        // From here on the shim's child cannot announce itself, and so will not run the program.
        let _ = channel.0.shutdown(Shutdown::Read);
        channel.receive().map_err(|_| error)
    });
    match started {
        Ok(Started(program)) => Ok(Running { nsys, program: Pid::from_raw(program), channel }),
        Err(error) => {
            terminal.into_iter().for_each(sys::take_terminal);
            Err(format!("nsys on {} did not start the program: {error}. Try another with --nsys-use.", job.node))
        }
    }
}

fn check_broker(strict: bool, profiler: &mut Profiler, record: &mut Record) -> Result<(), String> {
    let trouble = |_| Broker::trouble_at_start(profiler.scratch.path(), &record.manifest.node);
    let Some(trouble) = profiler.broker.as_ref().and_then(trouble) else { return Ok(()) };
    if strict {
        return Err(trouble);
    }
    profiler.broker = None;
    let allowed = ParanoidLevel::read().map_or(Sample::None, ParanoidLevel::allows);
    record.manifest.granted.iter_mut().for_each(|granted| granted.sample = granted.sample.min(allowed));
    record.warn_once(trouble);
    record.save();
    Ok(())
}

fn start_nsys(job: &Job, profiler: &Profiler, record: &mut Record) -> Result<(Pid, Channel), io::Result<Wait>> {
    let (door, theirs) = UnixStream::pair().map_err(Err)?;
    let runner = job.runner.as_ref().map_or(-1, AsRawFd::as_raw_fd);
    let mut arguments = profiler.profile_arguments();
    let (path, version) = (profiler.path.display().to_string(), profiler.version.clone());
    record.manifest.nsys = Some(manifest::Nsys { path, version, arguments: arguments.clone() });
    record.save();
    profiler.share_session_lock().map_err(Err)?;
    // The real path reads better in the report, but a container does not have it.
    let shim = env::current_exe().ok().filter(|path| path.exists());
    let shim = shim.and_then(|path| path.into_os_string().into_string().ok());
    arguments.push(shim.unwrap_or_else(|| format!("/proc/self/fd/{runner}")));
    arguments.extend([SHIM_FLAG.into(), theirs.as_raw_fd().to_string()]);
    let nsys = profiler.spawn(&arguments, &profiler.scratch.log(), &[theirs.as_raw_fd(), runner]).map_err(Err)?;
    match profiler.wait(nsys, Some(door.as_fd())) {
        Ok(Wait::Ready) => {}
        other => return Err(other),
    }
    let socket = UnixStream::from(Channel(door).receive_descriptor().map_err(Err)?);
    socket.set_read_timeout(Some(SHIM_PATIENCE)).map_err(Err)?;
    socket.set_write_timeout(Some(SHIM_PATIENCE)).map_err(Err)?;
    Ok((nsys, Channel(socket)))
}

fn send_go_ahead(
    job: &Job,
    profiler: &mut Profiler,
    record: &Record,
    channel: &Channel,
    terminal: Option<RawFd>,
) -> io::Result<()> {
    let Hello(seen) = channel.receive()?;
    let mut seen = environment::without_our_preload(&profiler.environment, seen);
    let traces_mpi =
        record.manifest.granted.iter().any(|granted| granted.trace.iter().any(|api| api == Api::MPI.name()));
    if traces_mpi && !seen.iter().any(|(name, _)| name == MPI_WITHOUT_COLLECTIVES) {
        seen.push((MPI_WITHOUT_COLLECTIVES.into(), "1".into()));
    }
    let user: Variables = env::vars_os().collect();
    let mut changes = environment::injected(&user, &profiler.environment, &seen);
    profiler.fuse = Fuse::install(profiler.scratch.path(), &mut changes)?;
    fs::write(profiler.scratch.path().join(injection::FILE), injection::encode(&changes))?;
    let is_stray = |value: &&str| value.starts_with("/tmp/injection_config_");
    profiler.scratch.strays =
        changes.iter().filter_map(|change| change.after.to_str()).filter(is_stray).map(PathBuf::from).collect();

    terminal.map(release_terminal).transpose()?;
    channel.send(&Go {
        program: job.program.clone(),
        environment: environment::for_program(&user, &changes),
        state: job.state.clone(),
        descriptors: job.descriptors.iter().map(AsRawFd::as_raw_fd).collect(),
        terminal,
    })?;
    channel.send_descriptor(&open("/proc/self/cwd", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?)?;
    job.descriptors.iter().try_for_each(|fd| channel.send_descriptor(fd))
}

/// Under `--pty` the runner leads the terminal's session. It steps down for the program.
fn release_terminal(fd: RawFd) -> io::Result<()> {
    let hangup = SigSet::from_iter([Signal::SIGHUP, Signal::SIGCONT]);
    let pending = SignalFd::with_flags(&hangup, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    sys::release_terminal(fd);
    // The kernel has just sent us these two, and they are not meant for the program.
    while pending.read_signal()?.is_some() {}
    Ok(())
}
