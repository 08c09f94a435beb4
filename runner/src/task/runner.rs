//! The process that Slurm watches. Whatever happens to nsys, the program runs once, and the
//! runner ends as the program did.

use super::collect::Collector;
use super::job::Job;
use super::limit::{Slurm, Timer};
use super::profiler::Profiler;
use super::record::Record;
use super::room::Room;
use super::startup::{self, Running};
use super::supervisor::{Event, Supervisor};
use super::waiter::Waiter;
use super::{environment, image, listener, state};
use crate::sys;
use nix::sys::prctl;
use slurm_nsys_job::manifest::{Exit, Outcome};
use slurm_nsys_job::request::Request;
use slurm_nsys_node::control;
use slurm_nsys_node::paths::is_executable;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::text::say;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Sender;
use std::time::Duration;
use std::{io, thread};

pub fn run(mut job: Job) -> i32 {
    let _ = prctl::set_name(c"slurm-nsys-task");
    let request = match Request::parse(&job.handoff.spec.options) {
        // A program that cannot run fails at once, as it would have.
        Ok(Some(request)) if is_executable(job.program.path()) => request,
        Err(error) => {
            say(&format!("running unprofiled: {error}"));
            become_program(&job)
        }
        Ok(_) => become_program(&job),
    };
    state::make_room_for_nsys();
    let _ = prctl::set_child_subreaper(true);
    let mut record = Record::new(&job, request.ranks.lowest());
    let policy = job
        .handoff
        .spec
        .policy
        .as_deref()
        .and_then(|text| Policy::parse(text).ok())
        .unwrap_or_default();
    // Orders that come while nsys starts wait in it.
    let sockets = control::listen(
        job.control.take(),
        &job.node,
        job.handoff.spec.job,
        &record.manifest.step,
        job.handoff.spec.rank,
    );
    let started = catch_unwind(AssertUnwindSafe(|| {
        start(&job, &request, &policy, &mut record)
    }));
    let (profiler, supervisor, running) = match started.unwrap_or_else(|_| Err(BUG.into())) {
        Ok(started) => started,
        Err(reason) => {
            job.lease.await_undo();
            return do_without_nsys(&job, &request, record, &reason);
        }
    };

    let (nsys, sender) = (running.nsys, supervisor.sender.clone());
    let events = supervisor.watch(running);
    let_go_of_descriptors(&mut job);
    if let Err(error) = sockets.and_then(|sockets| start_listening(&job, &policy, sockets, &sender))
    {
        record.warn_now(format!(
            "slurm-nsys stop and the time limit will go unnoticed: {error}. Raise ulimit -u."
        ));
    }
    let (waiter, room) = (
        Waiter::new(profiler, record, events, nsys),
        Room::new(job.handoff.spec.profiled_here),
    );
    let mut collector = Collector::new(&request, waiter, job.lease, room);
    if catch_unwind(AssertUnwindSafe(|| collector.follow())).is_err() {
        collector.waiter.profiler.scratch.keep();
        say(&format!(
            "{BUG} Any capture stays in {}.",
            collector.waiter.profiler.scratch.path().display()
        ));
        while collector.waiter.program.is_none() {
            collector.waiter.wait(Duration::from_secs(60));
        }
    }
    let (ended, has_report) = (
        collector.waiter.program.flatten(),
        collector.waiter.record.manifest.outcome == Outcome::Report,
    );
    // That removes the scratch folder.
    drop(collector);
    match ended.map_or(Exit::Code(1), |ended| ended.exit) {
        Exit::Code(0) if request.strict && !has_report => {
            say("failing the task, because it left no report (--nsys-strict).");
            1
        }
        Exit::Code(code) => code,
        Exit::Signal(signal) => die_of(signal),
    }
}

const BUG: &str = "slurm-nsys has met a bug of its own. Please report the message above.";

fn start(
    job: &Job,
    request: &Request,
    policy: &Policy,
    record: &mut Record,
) -> Result<(Profiler, Supervisor, Running), String> {
    let mut profiler = startup::prepare(job, request, policy, record)?;
    if let Some(warning) = image::importer_warning(job, &profiler) {
        record.warn_once(warning);
    }
    let supervisor = Supervisor::new()
        .map_err(|error| format!("cannot start a thread: {error}. Raise ulimit -u."))?;
    match startup::launch(job, request, &mut profiler, record) {
        Ok(running) => Ok((profiler, supervisor, running)),
        Err(reason) => {
            record.publish(&profiler.scratch.log(), "log");
            Err(reason)
        }
    }
}

fn start_listening(
    job: &Job,
    policy: &Policy,
    sockets: Vec<UnixListener>,
    events: &Sender<Event>,
) -> io::Result<()> {
    for socket in sockets {
        let (slurm, orders) = (Slurm::new(job, policy), events.clone());
        thread::Builder::new().spawn(move || listener::serve(&socket, slurm, &orders))?;
    }
    let (timer, alarms) = (Timer::new(job, policy), events.clone());
    thread::Builder::new()
        .spawn(move || timer.run(&alarms))
        .map(drop)
}

fn do_without_nsys(job: &Job, request: &Request, mut record: Record, reason: &str) -> i32 {
    record.manifest.granted = None;
    if request.strict {
        record.manifest.outcome = Outcome::Refused;
        record.warn_once(format!(
            "not starting the program (--nsys-strict): {reason}"
        ));
        record.save();
        record.tell_all();
        return 1;
    }
    record.manifest.outcome = Outcome::Unprofiled;
    record.warn_once(format!("running unprofiled: {reason}"));
    record.save();
    record.tell(true);
    // The program must inherit neither our children nor the duty to adopt orphans.
    let _ = prctl::set_child_subreaper(false);
    sys::reap_dying_children();
    become_program(job)
}

fn become_program(job: &Job) -> ! {
    job.lease.let_go();
    for fd in &job.descriptors {
        let _ = sys::set_close_on_exec(fd.as_raw_fd(), false);
    }
    job.state.restore();
    job.program.exec(&environment::for_program(
        &std::env::vars_os().collect(),
        &[],
    ))
}

/// A pipe or a PMI socket must close when the program closes it. We keep only stderr.
fn let_go_of_descriptors(job: &mut Job) {
    job.descriptors.retain(|fd| fd.as_raw_fd() <= 2);
    if let Ok(null) = std::fs::File::open("/dev/null") {
        let _ = (
            nix::unistd::dup2_stdin(&null),
            nix::unistd::dup2_stdout(&null),
        );
    }
}

fn die_of(signal: i32) -> i32 {
    // A core handler behind a pipe ignores the limit on core files, but not this.
    let _ = prctl::set_dumpable(false);
    sys::swap_signal_mask(!(1 << (signal - 1)));
    sys::raise(signal);
    128 + signal
}
