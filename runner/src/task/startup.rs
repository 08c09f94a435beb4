//! Gets from the request to a program that runs under nsys. Any error here means that the
//! program has not run, and never will under this nsys.

use super::apptainer::Apptainer;
use super::channel::{Channel, Go, Hello, Started};
use super::job::Job;
use super::perf::Broker;
use super::profiler::{Profiler, Wait};
use super::record::Record;
use super::scratch::Scratch;
use super::supervisor::forward::Unsaved;
use super::sweeper::Trail;
use super::{SHIM_FLAG, injected, metrics};
use crate::sys;
use nix::fcntl::{OFlag, open};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::Mode;
use nix::sys::termios::tcgetsid;
use nix::unistd::{Pid, getpid};
use slurm_nsys_job::manifest;
use slurm_nsys_job::notice::Notice;
use slurm_nsys_job::request::{Capture, Request};
use slurm_nsys_node::nsys::help::Help;
use slurm_nsys_node::nsys::plan::{self, Node};
use slurm_nsys_node::nsys::{compat, install, julia, libcuda, mpi, secrets};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::api::Api;
use slurm_nsys_protocol::sample::{ParanoidLevel, Sample};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;
use std::{env, io};

/// Without our library, the agent of nsys now and then crashes as it starts.
const START_TRIES: u32 = 3;
/// How long the shim may take over one message.
const SHIM_PATIENCE: Duration = Duration::from_secs(60);
const IN_CONTAINER: &str = "This task runs in a container, so nsys must be in the image or mounted into it: operators \
    find an enroot mounts.d file among the examples of slurm-nsys.";

pub struct Running {
    pub nsys: Pid,
    pub program: Pid,
    pub channel: Channel,
    pub unsaved: Unsaved,
}

/// Finds nsys, and settles what it will be asked.
pub fn prepare(
    job: &Job,
    request: &Request,
    policy: &Policy,
    record: &mut Record,
) -> Result<Profiler, String> {
    job.handoff
        .findings
        .notes
        .iter()
        .for_each(|note| record.warn_once(note.to_string()));
    record.open_folder(job, &request.output.expand(&job.names()))?;
    record.save();
    leave_trail(job, request, record, None);
    if job.handoff.prepared.reply.denied {
        return Err(format!(
            "the policy does not allow you to profile on {}. Ask your operators.",
            job.node
        ));
    }
    let path = install::choose(
        &request.install,
        &policy.installs,
        job.handoff.prepared.capability,
        &job.node,
    )
    .map_err(|reason| {
        if job.is_in_container() {
            format!("{reason} {IN_CONTAINER}")
        } else {
            reason.into()
        }
    })?;
    let mut notes = Vec::new();
    let scratch = Scratch::create(
        policy.defaults.scratch.as_ref().map(|site| site.path()),
        &job.node,
        &mut notes,
    );
    notes.into_iter().for_each(|note| record.warn_once(note));
    let mut profiler = Profiler::new(path, scratch?, &env::vars_os().collect());

    leave_trail(job, request, record, Some(&profiler));
    let help = profiler.probe(job);
    let misfit = compat::too_old(&profiler.version, &job.node).or_else(|| {
        compat::too_new(
            &profiler.version,
            job.handoff.prepared.capability,
            &job.node,
        )
    });
    misfit
        .into_iter()
        .for_each(|warning| record.warn_once(warning.into()));
    let help = help?;
    if request.capture == Capture::Manual {
        profiler.start_help = Help::parse(&profiler.ask_once(&["start", "--help"], (), job)?);
    }
    let job_perf = job.handoff.prepared.reply.job_perf.map(|level| {
        let broker = Broker::new(level, job.lease.receive_broker())?;
        profiler
            .connect(broker)
            .map(|()| level)
            .map_err(|error| format!("scratch failed: {error}. Free some room"))
    });
    let node = Node::probe(
        &job.node,
        job.handoff.prepared.reply.no_perf.clone(),
        job_perf,
    );
    let mut plan = plan::decide(request, &policy.defaults.trace, &help, &node, || {
        mpi::linked_by(job.program.path())
    });
    request
        .gpu_metrics
        .into_iter()
        .for_each(|wanted| metrics::add(wanted, job, &help, &mut profiler, &mut plan));
    plan.granted.leases = job.handoff.prepared.reply.leases.clone();
    plan.unmet
        .extend(Apptainer::find(job.program.words()).and_then(|container| container.obstacle()));
    let unmet = [
        job.handoff
            .findings
            .unmet
            .iter()
            .map(ToString::to_string)
            .collect(),
        plan.unmet,
    ]
    .concat::<String>();
    if request.strict && !unmet.is_empty() {
        return Err(unmet.join(" "));
    }
    let secrets = plan
        .records_environment
        .then(|| secrets::warning(env::vars_os()))
        .flatten();
    let daemon = mpi::is_launcher_daemon(job.program.path()).then(|| {
        "mpirun starts one daemon for each node, so there is one report for each node, with all \
         its ranks. For one report for each rank, start the program with srun."
            .to_owned()
    });
    let project = julia::project_of(job.program.words());
    let traces_cuda = plan.granted.trace.iter().any(|api| api == Api::CUDA.name());
    let age = traces_cuda
        .then(|| older_than_cuda(job, &profiler, project.as_deref()))
        .flatten();
    let clash = project
        .as_deref()
        .and_then(julia::cuda_of)
        .and_then(|(file, release)| julia::clash(&file, &release));
    let warnings = [
        secrets,
        daemon,
        age.map(String::from),
        clash.map(String::from),
    ];
    unmet
        .into_iter()
        .chain(warnings.into_iter().flatten())
        .for_each(|warning| record.warn_once(warning));

    profiler.flags = plan.flags;
    profiler.preload();
    record.manifest.granted = Some(plan.granted);
    Ok(profiler)
}

/// Compares nsys with the node's driver, and with any newer `libcuda` that the program brings
/// along.
fn older_than_cuda(job: &Job, profiler: &Profiler, julia_project: Option<&Path>) -> Option<Notice> {
    let (own, version) = (compat::newest_cuda(&profiler.path)?, &profiler.version);
    let driver = job
        .handoff
        .prepared
        .driver_cuda
        .and_then(|driver| compat::older_than_driver(own, version, driver, &job.node));
    driver.or_else(|| libcuda::newer_than_nsys(own, version, julia_project))
}

fn leave_trail(job: &Job, request: &Request, record: &Record, profiler: Option<&Profiler>) {
    Trail::leave(
        job.trails.as_ref(),
        record,
        profiler,
        request.capture.can_repeat(),
    );
}

/// Starts nsys, and has its shim start the program.
pub fn launch(
    job: &Job,
    request: &Request,
    profiler: &mut Profiler,
    record: &mut Record,
) -> Result<Running, String> {
    let strict = request.strict;
    let mut started = start_nsys(profiler, record);
    let mut lost_metrics = None;
    for attempt in 2..=START_TRIES {
        if !matches!(started, Err(Ok(Wait::Exited(_)))) {
            break;
        }
        if attempt == START_TRIES && !strict {
            lost_metrics = metrics::give_up(profiler, record);
        }
        if profiler.renew(&env::vars_os().collect()).is_ok() {
            leave_trail(job, request, record, Some(profiler));
            started = start_nsys(profiler, record);
        }
    }
    let (nsys, channel) = started.map_err(|wait| profiler.explain(wait, &job.node))?;
    if let Some(warning) = lost_metrics {
        record.warn_once(warning);
        record.save();
    }
    check_broker(strict, profiler, record)?;
    record.tell(false);
    let terminal = job
        .descriptors
        .iter()
        .find(|fd| tcgetsid(fd) == Ok(getpid()))
        .map(AsRawFd::as_raw_fd);
    let sent = send_go_ahead(job, request, profiler, record, &channel, terminal);
    let started = sent.and_then(|()| channel.receive()).or_else(|error| {
        // From here on the shim's child cannot announce itself, and so will not run the program.
        let _ = channel.0.shutdown(Shutdown::Read);
        channel.receive().map_err(|_| error)
    });
    match started {
        Ok(Started(program)) => {
            profiler.unsaved.set(request.capture != Capture::Manual);
            Ok(Running {
                nsys,
                program: Pid::from_raw(program),
                channel,
                unsaved: profiler.unsaved.clone(),
            })
        }
        Err(error) => {
            terminal.into_iter().for_each(sys::take_terminal);
            Err(format!(
                "nsys on {} did not start the program: {error}. Try another with --nsys-use.",
                job.node
            ))
        }
    }
}

fn check_broker(strict: bool, profiler: &mut Profiler, record: &mut Record) -> Result<(), String> {
    let trouble = |_| Broker::trouble_at_start(profiler.scratch.path(), &record.manifest.node);
    let Some(trouble) = profiler.broker.as_ref().and_then(trouble) else {
        return Ok(());
    };
    if strict {
        return Err(trouble);
    }
    profiler.broker = None;
    let allowed = ParanoidLevel::read().map_or(Sample::None, ParanoidLevel::allows);
    record
        .manifest
        .granted
        .iter_mut()
        .for_each(|granted| granted.sample = granted.sample.min(allowed));
    record.warn_once(trouble);
    record.save();
    Ok(())
}

fn start_nsys(
    profiler: &Profiler,
    record: &mut Record,
) -> Result<(Pid, Channel), io::Result<Wait>> {
    let (door, theirs) = UnixStream::pair().map_err(Err)?;
    let mut arguments = profiler.profile_arguments();
    let (path, version) = (
        profiler.path.display().to_string(),
        profiler.version.clone(),
    );
    record.manifest.nsys = Some(manifest::Nsys {
        path,
        version,
        arguments: arguments.clone(),
    });
    record.save();
    profiler.share_session_lock().map_err(Err)?;
    arguments.push(profiler.runner_path().map_err(Err)?.display().to_string());
    arguments.extend([SHIM_FLAG.into(), theirs.as_raw_fd().to_string()]);
    let nsys = profiler
        .spawn(&arguments, &profiler.scratch.log(), &[theirs.as_raw_fd()])
        .map_err(Err)?;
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
    request: &Request,
    profiler: &mut Profiler,
    record: &Record,
    channel: &Channel,
    terminal: Option<RawFd>,
) -> io::Result<()> {
    let Hello(seen) = channel.receive()?;
    let environment = injected::environment(job, request, profiler, record, seen)?;
    leave_trail(job, request, record, Some(profiler));
    terminal.map(release_terminal).transpose()?;
    channel.send(&Go {
        program: job.program.clone(),
        environment,
        state: job.state.clone(),
        descriptors: job.descriptors.iter().map(AsRawFd::as_raw_fd).collect(),
        terminal,
    })?;
    channel.send_descriptor(&open(
        "/proc/self/cwd",
        OFlag::O_PATH | OFlag::O_CLOEXEC,
        Mode::empty(),
    )?)?;
    job.descriptors
        .iter()
        .try_for_each(|fd| channel.send_descriptor(fd))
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
