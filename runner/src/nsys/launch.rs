//! Starts nsys, and has nsys's shim start the program.
//!
//! Any error here means that the program has not run, and never will under this nsys.

use super::perf::Broker;
use super::session::{Session, Wait};
use super::{metrics, program_environment};
use crate::context::Task;
use crate::output::rank::{RankOutput, Scope};
use crate::program::channel::{Channel, Go, Hello, Started};
use crate::program::forward::Unsaved;
use crate::program::shim;
use crate::program::supervisor::Running;
use crate::sys;
use nix::fcntl::{OFlag, open};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::Mode;
use nix::sys::termios::tcgetsid;
use nix::unistd::{Pid, getpid};
use slurm_nsys_job::injection::REJECTED_FILE;
use slurm_nsys_job::manifest;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::{Capture, Flag, Request};
use slurm_nsys_node::nsys::rejected;
use slurm_nsys_protocol::sample::{ParanoidLevel, Sample};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, io};

/// nsys gets this many tries with our preloaded library and GPU metrics.
const FULL_TRIES: u32 = 2;
/// It gets as many again without them, because without the library its agent now and then crashes
/// as it starts.
const START_TRIES: u32 = 2 * FULL_TRIES;
/// The shim may take this long over one message.
const SHIM_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the pid of nsys, and the running program.
pub fn launch(
    task: &Task,
    request: &Request,
    session: &mut Session,
    output: &mut RankOutput,
) -> Result<(Pid, Running), Notice> {
    let (nsys, channel) = start_nsys_with_retries(task, request, session, output)?;
    check_broker(request.strict, session, output)?;
    output.print_pending_if_ready();

    let terminal = task
        .descriptors
        .iter()
        .find(|fd| tcgetsid(fd) == Ok(getpid()))
        .map(AsRawFd::as_raw_fd);
    let sent = send_go_ahead(task, request, session, output, &channel, terminal);
    let started = sent.and_then(|()| channel.receive()).or_else(|error| {
        // From here on the shim's child cannot announce itself, and so will not run the program.
        let _ = channel.0.shutdown(Shutdown::Read);
        channel.receive().map_err(|_| error)
    });
    match started {
        Ok(Started(program)) => {
            let unsaved = Unsaved::default();
            unsaved.set(request.capture != Capture::Manual);
            Ok((
                nsys,
                Running {
                    program: Pid::from_raw(program),
                    channel,
                    unsaved,
                },
            ))
        }
        Err(error) => {
            if let Some(terminal) = terminal {
                sys::take_terminal(terminal);
            }
            let cause = format!(
                "nsys on {} did not start the program: {error}.",
                task.spec.node
            );
            Err(Notice::new(
                Code::NsysDidNotStart,
                cause,
                "Try another with --nsys-use.",
            ))
        }
    }
}

/// An nsys that exits is started again in a new scratch directory, each time with less: first
/// without any flag that it names, then without our library and GPU metrics, and at last without
/// the rest of the user's flags.
fn start_nsys_with_retries(
    task: &Task,
    request: &Request,
    session: &mut Session,
    output: &mut RankOutput,
) -> Result<(Pid, Channel), Notice> {
    let (node, mut users_flags) = (&task.spec.node, request.extra.0.clone());
    let (mut rejected, mut lost_metrics, mut failures) = (Vec::new(), None, 0);
    let mut started = start_nsys(session, output);
    while let Err(Wait::Exited(exit)) = started {
        let log = session.log();
        let named = rejected::named_in(&log.0, &users_flags);
        failures += u32::from(named.is_none());
        let (dropped, complaint) = match named {
            Some((position, line)) => (vec![users_flags.remove(position)], line.to_owned()),
            None if failures < START_TRIES => Default::default(),
            None if users_flags.is_empty() || request.strict => break,
            None => (std::mem::take(&mut users_flags), log.tail()),
        };
        if !dropped.is_empty() {
            let notice = rejected::notice(&dropped, &complaint, node);
            if request.strict {
                return Err(notice);
            }
            rejected.push(notice);
            remove_flags(&mut session.flags, &dropped);
        } else if failures == FULL_TRIES && !request.strict {
            lost_metrics = metrics::give_up(session, &mut output.manifest);
        }
        // The explanation quotes the log, which goes with the old scratch.
        let failure = session.explain(Wait::Exited(exit), node);
        session
            .renew(|files| task.write_recovery_record(request, output, Some(files)))
            .map_err(|error| Notice {
                cause: format!(
                    "{} There is no new scratch directory for another try: {}.",
                    failure.cause,
                    error.kind()
                ),
                ..failure
            })?;
        if !(FULL_TRIES..START_TRIES).contains(&failures) {
            session.preload();
        }
        started = start_nsys(session, output);
    }
    let started = started.map_err(|wait| session.explain(wait, node))?;
    // A doctor that runs in this profile reports them too.
    let _ = fs::write(
        session.scratch.path().join(REJECTED_FILE),
        serde_json::json!(rejected).to_string(),
    );
    let rejected = rejected
        .into_iter()
        .map(|notice| notice.with_consequence("dropping a flag"));
    output.warn_each(Scope::Any, rejected.chain(lost_metrics));
    Ok(started)
}

fn remove_flags(words: &mut Vec<String>, flags: &[Flag]) {
    for flag in flags {
        if let Some(start) = words
            .windows(flag.words.len())
            .position(|part| part == flag.words)
        {
            words.drain(start..start + flag.words.len());
        }
    }
}

/// Runs `nsys profile` on the shim, and returns the pid of nsys and the channel to the shim.
fn start_nsys(session: &Session, output: &mut RankOutput) -> Result<(Pid, Channel), Wait> {
    let (handshake, shims_end) = UnixStream::pair()?;
    let mut arguments = session.profile_arguments();
    output.manifest.nsys = Some(manifest::Nsys {
        path: session.path.display().to_string(),
        version: session.version.clone(),
        arguments: arguments.clone(),
    });
    output.write_manifest();

    session.share_session_lock()?;
    arguments.push(session.runner_path()?.display().to_string());
    arguments.extend([shim::FLAG.into(), shims_end.as_raw_fd().to_string()]);
    let nsys = session.spawn(&arguments, &session.scratch.log(), &[shims_end.as_raw_fd()])?;
    match session.wait(nsys, Some(handshake.as_fd()))? {
        Wait::Ready => {}
        other => return Err(other),
    }
    let socket = UnixStream::from(Channel(handshake).receive_descriptor()?);
    socket.set_read_timeout(Some(SHIM_TIMEOUT))?;
    socket.set_write_timeout(Some(SHIM_TIMEOUT))?;
    Ok((nsys, Channel(socket)))
}

/// Warns, or fails under `--nsys-strict`, if nsys has not reached the perf broker. nsys then gets
/// only the samples that the node's own level allows.
fn check_broker(
    strict: bool,
    session: &mut Session,
    output: &mut RankOutput,
) -> Result<(), Notice> {
    if session.broker.is_none() {
        return Ok(());
    }
    let Some(notice) = Broker::check_at_start(session.scratch.path(), &output.manifest.node) else {
        return Ok(());
    };
    if strict {
        return Err(notice);
    }
    session.broker = None;
    let allowed = ParanoidLevel::read().map_or(Sample::None, ParanoidLevel::allows);
    if let Some(granted) = &mut output.manifest.granted {
        granted.sample = granted.sample.min(allowed);
    }
    output.warn(Scope::Node, notice);
    output.write_manifest();
    Ok(())
}

fn send_go_ahead(
    task: &Task,
    request: &Request,
    session: &mut Session,
    output: &RankOutput,
    channel: &Channel,
    terminal: Option<RawFd>,
) -> io::Result<()> {
    let Hello(shims_environment) = channel.receive()?;
    let environment = program_environment::environment(
        task,
        request,
        session,
        &output.manifest,
        shims_environment,
    )?;
    // Only now are the files known that nsys keeps outside of scratch.
    task.write_recovery_record(request, output, Some(session.scratch.files()));
    if let Some(terminal) = terminal {
        release_terminal(terminal)?;
    }
    channel.send(&Go {
        program: task.program.clone(),
        environment,
        state: task.state.clone(),
        descriptors: task.descriptors.iter().map(AsRawFd::as_raw_fd).collect(),
        terminal,
    })?;
    channel.send_descriptor(&open(
        "/proc/self/cwd",
        OFlag::O_PATH | OFlag::O_CLOEXEC,
        Mode::empty(),
    )?)?;
    task.descriptors
        .iter()
        .try_for_each(|fd| channel.send_descriptor(fd))
}

/// Under `--pty` the runner leads the terminal's session. It gives the terminal up, so that the
/// program can take it.
fn release_terminal(fd: RawFd) -> io::Result<()> {
    let hangup = SigSet::from_iter([Signal::SIGHUP, Signal::SIGCONT]);
    let pending = SignalFd::with_flags(&hangup, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    sys::release_terminal(fd);
    // The kernel has just sent us these two, and they are not meant for the program.
    while pending.read_signal()?.is_some() {}
    Ok(())
}
