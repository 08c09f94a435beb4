//! The process that Slurm watches. Whatever happens to nsys, the program runs once, and the
//! runner ends as the program did.

use super::collect::Collector;
use super::environment;
use super::job::Job;
use super::profiler::Profiler;
use super::record::Record;
use super::startup::{self, Running};
use super::state;
use super::supervisor::{Event, Supervisor};
use crate::manifest::{Exit, Outcome};
use crate::nsys::install::is_executable;
use crate::sys;
use nix::sys::prctl;
use slurm_nsys_policy::request::Request;
use slurm_nsys_policy::text::say;
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub fn run(mut job: Job) -> i32 {
    let _ = prctl::set_name(c"slurm-nsys-task");
    let request = match Request::parse(&job.handoff.options) {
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
    let started = catch_unwind(AssertUnwindSafe(|| start(&job, &request, &mut record)));
    let (profiler, supervisor, running) = match started.unwrap_or_else(|_| Err(BUG.into())) {
        Ok(started) => started,
        Err(reason) => {
            job.lease.await_undo();
            return do_without_nsys(&job, &request, record, &reason);
        }
    };

    let nsys = running.nsys;
    let events = supervisor.watch(running);
    let_go_of_descriptors(&mut job);
    let mut collector = Collector::new(&request, profiler, record, job.lease, nsys);
    let finished = catch_unwind(AssertUnwindSafe(|| collector.follow(&events)));
    if finished.is_err() {
        say(BUG);
    }
    let program_end = |event| if let Event::ProgramEnded(ended) = event { Some(ended) } else { None };
    let ended = collector.program.or_else(|| events.iter().find_map(program_end)).flatten();
    let has_report = collector.into_outcome() == Outcome::Report;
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

fn start(job: &Job, request: &Request, record: &mut Record) -> Result<(Profiler, Supervisor, Running), String> {
    let mut profiler = startup::prepare(job, request, record)?;
    let supervisor = Supervisor::new().map_err(|error| format!("cannot start a thread: {error}. Raise ulimit -u."))?;
    match startup::launch(job, request.strict, &mut profiler, record) {
        Ok(running) => Ok((profiler, supervisor, running)),
        Err(reason) => {
            record.publish(&profiler.scratch.log(), "log");
            Err(reason)
        }
    }
}

fn do_without_nsys(job: &Job, request: &Request, mut record: Record, reason: &str) -> i32 {
    record.manifest.granted = None;
    if request.strict {
        record.manifest.outcome = Outcome::Refused;
        record.warn_once(format!("not starting the program (--nsys-strict): {reason}"));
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
    job.program.exec(&environment::for_program(&std::env::vars_os().collect(), &[]))
}

/// A pipe or a PMI socket must close when the program closes it. We keep only stderr.
fn let_go_of_descriptors(job: &mut Job) {
    job.descriptors.retain(|fd| fd.as_raw_fd() <= 2);
    if let Ok(null) = std::fs::File::open("/dev/null") {
        let _ = (nix::unistd::dup2_stdin(&null), nix::unistd::dup2_stdout(&null));
    }
}

fn die_of(signal: i32) -> i32 {
    // A core handler behind a pipe ignores the limit on core files, but not this.
    let _ = prctl::set_dumpable(false);
    sys::swap_signal_mask(!(1 << (signal - 1)));
    sys::raise(signal);
    128 + signal
}
