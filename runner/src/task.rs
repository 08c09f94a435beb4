//! The life of one profiled task, from top to bottom.
//!
//! The runner is the process that Slurm watches and signals. Whatever happens to nsys, the user's
//! program runs exactly once, and the runner ends as the program did.

use crate::capture::driver::Driver;
use crate::capture::machine::Terms;
use crate::capture::{listener, time_limit};
use crate::context::Task;
use crate::event::Event;
use crate::lease::Lease;
use crate::nsys::session::Session;
use crate::nsys::{conversion, guard, launch, messages, results, setup};
use crate::output::rank::{RankOutput, Scope};
use crate::program::supervisor::{Running, Supervisor};
use crate::program::{environment, state};
use crate::{leases_only, sys};
use nix::sys::prctl;
use nix::unistd::Pid;
use slurm_nsys_job::manifest::{Exit, Outcome, Stage};
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::{Capture, Request};
use slurm_nsys_node::control;
use slurm_nsys_node::paths::is_executable;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::capture::Convert;
use slurm_nsys_protocol::text::say;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Sender;

const BUG: &str = "slurm-nsys has met a bug of its own.";
const REPORT_THE_BUG: &str = "Please report the message above.";

/// Runs the task, and returns its exit status.
pub fn run(mut task: Task) -> i32 {
    let _ = prctl::set_name(c"slurm-nsys-task");

    // 1. Read the request.
    let request = match Request::parse(&task.spec.options) {
        Ok(Some(request)) if is_executable(task.program.path()) => request,
        // A program that cannot be executed fails at once, as it would without us.
        Ok(_) => become_program(&task),
        Err(error) => {
            say(&format!("running unprofiled: {error}"));
            become_program(&task)
        }
    };
    if request.capture == Capture::Never {
        if !leases_only::arrange(&mut task, &request) {
            return 1;
        }
        become_program(&task);
    }
    let policy = task.policy();
    let mut output = task.new_output(&request);
    state::raise_limits_for_nsys();
    // nsys detaches its agent. As a subreaper we can still find that process, and end it.
    let _ = prctl::set_child_subreaper(true);
    // Start and stop commands that arrive while nsys starts wait in these sockets.
    let sockets = control::listen(
        task.control_socket.take(),
        &task.spec.node,
        task.spec.job,
        &output.manifest.step,
        task.spec.rank,
    );

    // 2. Start the program under nsys. After an error or a panic here, the program has not run.
    let started = catch_unwind(AssertUnwindSafe(|| {
        start(&task, &request, &policy, &mut output)
    }));
    let started =
        started.unwrap_or_else(|_| Err(Notice::new(Code::RunnerFailed, BUG, REPORT_THE_BUG)));
    let Started {
        mut session,
        nsys,
        supervisor,
        running,
    } = match started {
        Ok(started) => started,
        Err(reason) => {
            task.lease.await_undo();
            return run_without_nsys(&task, &request, output, reason);
        }
    };

    // 3. Let other threads forward signals, take start and stop commands, and watch the time limit.
    let (sender, unsaved) = (supervisor.sender(), running.unsaved.clone());
    let events = supervisor.watch(running);
    close_programs_descriptors(&mut task);
    if let Err(error) = sockets.and_then(|sockets| listen(&task, &policy, sockets, &sender)) {
        let cause = format!("slurm-nsys stop and the time limit will go unnoticed: {error}.");
        output.warn(
            Scope::Rank,
            Notice::new(Code::ControlUnavailable, cause, "Raise ulimit -u."),
        );
    }

    // 4. Capture, save the reports, and wait for the program's end.
    let terms = Terms {
        ranks_on_node: task.spec.profiled_here,
        convert: Task::convert(&request, &policy),
        max_size: task.max_size(&request, &policy),
    };
    if terms.convert == Convert::Later && session.converts_by_itself() {
        output.warn(Scope::Node, messages::converted_anyway(&task.spec.node));
    }
    output.enter(Stage::Running);
    output.print_pending_if_ready();
    let mut driver = Driver::new(&request, terms, nsys, events, unsaved);
    let work = || {
        capture_and_save(
            &request,
            &mut driver,
            &mut session,
            &mut output,
            &mut task.lease,
        )
    };
    let is_saved = catch_unwind(AssertUnwindSafe(work));
    if is_saved.is_err() {
        session.scratch.keep();
        let scratch = session.scratch.path().display();
        say(&format!(
            "{BUG} {REPORT_THE_BUG} Any capture stays in {scratch}."
        ));
        driver.await_program_after_panic(&mut session, &mut output);
    }

    // 5. End what is left of nsys, remove its scratch directory, and end as the program did.
    if session.scratch.is_needed_by_others() && task.request_sweep() {
        session.links.disable_all();
        session.scratch.keep_only_libraries();
    }
    drop(session);
    output.enter(Stage::Ended);
    match driver.program_exit() {
        Exit::Code(0) if request.strict && !is_saved.unwrap_or(false) => {
            say("failing the task, because it left no report (--nsys-strict).");
            1
        }
        Exit::Code(code) => code,
        Exit::Signal(signal) => die_of(signal),
    }
}

struct Started {
    session: Session,
    /// The pid of `nsys profile`.
    nsys: Pid,
    supervisor: Supervisor,
    running: Running,
}

fn start(
    task: &Task,
    request: &Request,
    policy: &Policy,
    output: &mut RankOutput,
) -> Result<Started, Notice> {
    output.warn_each(Scope::Node, task.notices.notes.clone());
    output.open_directory(&request.output.expand(&task.names()), task.host_directory())?;
    output.write_manifest();
    task.write_recovery_record(request, output, None);
    if task.prepared.reply.denied {
        let cause = format!(
            "the policy does not allow you to profile on {}.",
            task.spec.node
        );
        return Err(Notice::new(
            Code::PolicyDenies,
            cause,
            "Ask your operators.",
        ));
    }

    if let Some(clash) = guard::foresee(task) {
        return Err(clash);
    }

    let mut session = setup::create_session(task, request, policy, output)?;
    setup::choose_flags(task, request, policy, &mut session, output)?;
    let supervisor = Supervisor::new().map_err(|error| {
        Notice::new(
            Code::RunnerFailed,
            format!("cannot start a thread: {error}."),
            "Raise ulimit -u.",
        )
    })?;
    match launch::launch(task, request, &mut session, output) {
        Ok((nsys, running)) => Ok(Started {
            session,
            nsys,
            supervisor,
            running,
        }),
        Err(reason) => {
            let log = session.scratch.log();
            if log.exists() {
                output.publish(&log, "log");
            }
            Err(reason)
        }
    }
}

fn listen(
    task: &Task,
    policy: &Policy,
    sockets: Vec<UnixListener>,
    events: &Sender<Event>,
) -> io::Result<()> {
    for socket in sockets {
        listener::spawn(socket, &task.spec, policy, events.clone())?;
    }
    time_limit::spawn(&task.spec, policy, events.clone())
}

/// Returns when the reports are saved and the program has ended, in whichever order that happens.
/// The result says whether the capture is safe.
fn capture_and_save(
    request: &Request,
    driver: &mut Driver,
    session: &mut Session,
    output: &mut RankOutput,
    lease: &mut Lease,
) -> bool {
    let mut end = driver.capture(session, output, lease);

    if end.converted_again && conversion::adopt_second_conversion(session) {
        output.warn(Scope::Rank, messages::converted_again());
        end.nsys = Some(Exit::Code(0));
    }
    output.print_pending();
    output.warn_each(Scope::Node, guard::notices(request, session.scratch.path()));
    let is_saved = results::save(request, session, output, end);
    output.write_manifest();

    let leases_had_expired = lease.await_undo();
    if leases_had_expired {
        output.warn(Scope::Node, messages::leases_ended(&output.manifest.node));
        output.write_manifest();
    }
    output.print_pending_at_the_end();

    driver.await_program(session, output, lease);
    output.warn_each(Scope::Rank, messages::crashed(driver.program_exit()));
    is_saved
}

/// Executes the program without a profiler. Under `--nsys-strict` it returns a failure instead.
fn run_without_nsys(task: &Task, request: &Request, mut output: RankOutput, reason: Notice) -> i32 {
    (output.manifest.granted, output.manifest.stage) = (None, Stage::Ended);
    if request.strict {
        output.manifest.outcome = Outcome::Refused;
        output.warn(
            Scope::Node,
            reason.with_consequence("not starting the program (--nsys-strict)"),
        );
        output.write_manifest();
        output.print_at_once();
        return 1;
    }
    output.manifest.outcome = Outcome::Unprofiled;
    output.warn(Scope::Node, reason.with_consequence("running unprofiled"));
    output.write_manifest();
    output.print_pending();
    // The program must inherit neither our children nor the duty to adopt orphans.
    let _ = prctl::set_child_subreaper(false);
    sys::reap_dying_children();
    become_program(task)
}

fn become_program(task: &Task) -> ! {
    task.lease.release();
    for fd in &task.descriptors {
        let _ = sys::set_close_on_exec(fd.as_raw_fd(), false);
    }
    task.state.restore();
    task.program.exec(&environment::for_program(
        &std::env::vars_os().collect(),
        &[],
    ))
}

/// A pipe or a PMI socket must close when the program closes it, so the runner keeps only stderr.
fn close_programs_descriptors(task: &mut Task) {
    task.descriptors.retain(|fd| fd.as_raw_fd() <= 2);
    if let Ok(null) = std::fs::File::open("/dev/null") {
        let _ = nix::unistd::dup2_stdin(&null);
        let _ = nix::unistd::dup2_stdout(&null);
    }
}

fn die_of(signal: i32) -> i32 {
    // A core handler behind a pipe ignores the limit on core files, but it respects this flag.
    let _ = prctl::set_dumpable(false);
    sys::swap_signal_mask(!(1 << (signal - 1)));
    sys::raise(signal);
    128 + signal
}
