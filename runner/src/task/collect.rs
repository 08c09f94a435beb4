//! Follows nsys and the program to their ends, and closes the capture window.

use super::lease::Lease;
use super::profiler::Profiler;
use super::record::Record;
use super::results::{self, End};
use super::supervisor::Event;
use super::watchdog::{FINISH_TICKS, Watchdog};
use crate::manifest::{Exit, Outcome};
use crate::sys::Ended;
use nix::unistd::Pid;
use slurm_nsys_policy::request::{Capture, Request};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// `nsys stop` is refused until a delayed capture has begun, which a busy node can hold up.
const STOP_TRIES: u32 = 10;
const STOP_PAUSE: Duration = Duration::from_millis(500);
/// How long nsys may take to tidy up after a report that is already saved.
const LAST_GRACE: Duration = Duration::from_secs(2);

pub struct Collector<'a> {
    request: &'a Request,
    profiler: Profiler,
    record: Record,
    lease: Lease,
    started: Instant,
    ran_for: Option<Duration>,
    /// Set once the program has ended; to `None` if its status was lost.
    pub program: Option<Option<Ended>>,
    nsys: Pid,
    nsys_exit: Option<Exit>,
    stop: Stop,
    stop_tries: u32,
    /// Runs from the program's end.
    watchdog: Option<Watchdog>,
}

/// The state of `nsys stop`, which ends a window and writes its report. Unlike `--duration`,
/// it leaves nsys's agent in place for the processes that are attached to it.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    Unneeded,
    Due(Instant),
    Running(Pid),
    Done,
}

impl<'a> Collector<'a> {
    pub fn new(request: &'a Request, profiler: Profiler, record: Record, lease: Lease, nsys: Pid) -> Self {
        let started = Instant::now();
        let stop = match request.capture {
            Capture::Time { to: Some(to), .. } => Stop::Due(started + Duration::from_secs(to.0.into())),
            _ => Stop::Unneeded,
        };
        let (ran_for, program, nsys_exit, watchdog) = (None, None, None, None);
        Collector {
            request,
            profiler,
            record,
            lease,
            started,
            ran_for,
            program,
            nsys,
            nsys_exit,
            stop,
            stop_tries: 0,
            watchdog,
        }
    }

    /// Returns when the results are saved and the program has ended, in whichever order.
    pub fn follow(&mut self, events: &Receiver<Event>) {
        let nsys = self.await_results(events);
        self.lease.let_go();
        if self.program.is_some() && self.stop != Stop::Done {
            self.profiler.scratch.kill_processes();
        }
        self.record.tell(true);
        results::save(self.request, &mut self.profiler, &mut self.record, End { nsys, ran_for: self.ran_for });
        self.record.save();
        if self.lease.await_undo() {
            let node = &self.record.manifest.node;
            self.record.warn_once(format!(
                "the leases on {node} ended before the capture did, by max_lease, a suspension or an operator, so samples or metrics \
                 may be missing. Capture less with --nsys-capture, or ask your operators."
            ));
            self.record.save();
        }
        self.record.tell(true);
        while self.program.is_none() && self.next_event(events, None) {}
        while self.stop == Stop::Done && self.nsys_exit.is_none() && self.next_event(events, Some(LAST_GRACE)) {}
        self.record.save();
    }

    /// Removes the scratch folder.
    pub fn into_outcome(self) -> Outcome {
        self.record.manifest.outcome
    }

    /// How the nsys that was to write the report ended. `None` if it hung.
    fn await_results(&mut self, events: &Receiver<Event>) -> Option<Exit> {
        loop {
            let limit = match (self.stop, self.nsys_exit, &self.watchdog) {
                (Stop::Done, ..) => return Some(Exit::Code(0)),
                (Stop::Unneeded | Stop::Due(_), Some(exit), _) => return Some(exit),
                (_, _, Some(watchdog)) => Some(watchdog.until_next_tick()),
                (Stop::Due(at), ..) if at <= Instant::now() => {
                    self.start_stop();
                    continue;
                }
                (Stop::Due(at), ..) => Some(at.saturating_duration_since(Instant::now())),
                _ => None,
            };
            let heard = self.next_event(events, limit);
            let hung = self.watchdog.as_mut().is_some_and(|watchdog| watchdog.has_hung(&self.profiler.scratch));
            if hung || (!heard && limit.is_none()) {
                return None;
            }
        }
    }

    /// Whether there was one.
    fn next_event(&mut self, events: &Receiver<Event>, limit: Option<Duration>) -> bool {
        let event = match limit {
            Some(limit) => events.recv_timeout(limit).ok(),
            None => events.recv().ok(),
        };
        match event {
            Some(Event::ProgramEnded(ended)) => self.program_ended(ended),
            Some(Event::Exited(pid, exit)) if pid == self.nsys && self.nsys_exit.is_none() => {
                self.profiler.fuse.blow();
                self.nsys_exit = Some(exit);
            }
            Some(Event::Exited(pid, exit)) if self.stop == Stop::Running(pid) => match exit {
                Exit::Code(0) => self.stop = Stop::Done,
                _ => self.stop_failed(),
            },
            Some(Event::Exited(..)) => {}
            None => return false,
        }
        true
    }

    fn start_stop(&mut self) {
        self.profiler.fuse.stop_preloading();
        self.stop_tries += 1;
        match self.profiler.stop() {
            Ok(pid) => self.stop = Stop::Running(pid),
            Err(_) => self.stop_failed(),
        }
    }

    fn stop_failed(&mut self) {
        self.stop = Stop::Due(Instant::now() + STOP_PAUSE);
        if self.stop_tries == STOP_TRIES {
            self.stop = Stop::Unneeded;
            let words = self.profiler.last_words();
            self.record
                .warn_now(format!("nsys did not close the window{words}, so it collects until the program ends."));
        }
    }

    fn program_ended(&mut self, ended: Option<Ended>) {
        self.program = Some(ended);
        self.ran_for = Some(self.started.elapsed());
        self.watchdog = Some(Watchdog::new(FINISH_TICKS));
        self.record.manifest.exit = ended.map(|ended| ended.exit);
        match ended {
            Some(Ended { dumped_core: true, .. }) => self.record.warn_now("the program dumped core.".into()),
            Some(_) => {}
            None => self
                .record
                .warn_now("the program's parent was killed, and its exit status is lost. Reporting 1.".into()),
        }
    }
}
