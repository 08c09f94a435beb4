//! Opens and closes capture windows, and follows nsys and the program to their ends.
//!
//! A window is closed by `nsys stop`. Unlike `--duration`, that leaves nsys's agent in place for
//! the processes that are attached to it.

use super::lease::Lease;
use super::results::{self, End};
use super::room::Room;
use super::trouble;
use super::waiter::{Reason, Waiter};
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_job::request::{Capture, MAX_RANGES, Request};
use slurm_nsys_node::control::{self, Answer, ControlCommand};
use slurm_nsys_node::nsys::report_file::is_whole_report;
use slurm_nsys_protocol::duration::Seconds;
use std::fs;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// `nsys stop` is refused until a delayed capture has begun, which a busy node can hold up.
const STOP_TRIES: u32 = 10;
const STOP_PAUSE: Duration = Duration::from_millis(500);
/// How long nsys may take to tidy up after a report that is already saved.
const LAST_GRACE: Duration = Duration::from_secs(2);
const FOR_EVER: Duration = Duration::from_secs(86_400);

pub struct Collector<'a> {
    request: &'a Request,
    pub waiter: Waiter,
    lease: Lease,
    room: Room,
    /// Whether a manual window is open.
    is_open: bool,
    /// Whether the latest `slurm-nsys start` opened a window. `None` if there was no such command.
    was_started: Option<bool>,
    stop_tries: u32,
    /// Collection has ended for good, by our doing.
    has_stopped: bool,
    /// An `nsys stop` hung, and may leave half a report.
    stop_hung: bool,
}

impl<'a> Collector<'a> {
    pub fn new(request: &'a Request, waiter: Waiter, lease: Lease, room: Room) -> Self {
        Collector {
            request,
            waiter,
            lease,
            room,
            is_open: false,
            was_started: None,
            stop_tries: 0,
            has_stopped: false,
            stop_hung: false,
        }
    }

    /// Returns when the results are saved and the program has ended, in whichever order.
    pub fn follow(&mut self) {
        let mut nsys = self.collect();
        self.waiter.profiler.unsaved.set(false);
        self.lease.let_go();
        self.waiter.await_late_command();
        self.convert_what_nsys_could_not();
        if nsys.is_none() && self.convert_again() {
            self.waiter.record.warn_now(trouble::CONVERTED_AGAIN.into());
            nsys = Some(Exit::Code(0));
        }
        let waiter = &mut self.waiter;
        waiter.stop_watching_nsys();
        if waiter.program.is_some() && (!self.has_stopped || waiter.has_hung) {
            waiter.profiler.scratch.kill_processes();
        }
        let reason = waiter.reason.filter(|_| self.has_stopped);
        let early_signal =
            trouble::costly_signal(&waiter.early_signals, waiter.record.manifest.exit);
        let (ran_for, stop_hung, was_started) = (waiter.ran_for, self.stop_hung, self.was_started);
        let end = End {
            nsys,
            ran_for,
            reason,
            stop_hung,
            was_started,
            early_signal,
        };
        waiter.record.tell(true);
        results::save(self.request, &mut waiter.profiler, &mut waiter.record, end);
        waiter.record.save();
        if self.lease.await_undo() {
            waiter
                .record
                .warn_once(trouble::leases_ended(&waiter.record.manifest.node));
            waiter.record.save();
        }
        waiter.record.tell_at_the_end();
        self.answer_until_the_end();
        self.waiter.record.save();
    }

    /// How the nsys that was to write the last report ended. `None` if it hung.
    fn collect(&mut self) -> Option<Exit> {
        loop {
            let waiter = &self.waiter;
            match waiter.nsys_exit {
                _ if self.has_stopped && !waiter.profiler.scratch.has_raw_capture() => {
                    return Some(Exit::Code(0));
                }
                Some(exit) => return Some(exit),
                None if waiter.has_hung => return None,
                None if waiter.program.is_some() || self.has_stopped => {
                    self.waiter.wait(STOP_PAUSE)
                }
                None => self.steer(),
            }
        }
    }

    /// Does the next thing that is due, or waits for one.
    fn steer(&mut self) {
        let until_look = self.look_around();
        let waiter = &self.waiter;
        let has_window = matches!(
            self.request.capture,
            Capture::Time {
                from: Seconds(1..),
                ..
            }
        ) || self.request.capture.is_by_range();
        if waiter.reason.is_some() && has_window {
            // There is nothing to hold a signal back for until the first window opens.
            waiter
                .profiler
                .unsaved
                .set(waiter.profiler.scratch.has_raw_capture());
        }
        // A delayed window cannot be closed before it opens.
        let is_early = matches!(self.request.capture, Capture::Time { .. })
            && waiter.reason != Some(Reason::WindowClosed)
            && !waiter.profiler.scratch.has_raw_capture();
        if waiter.reason.is_some() && !is_early && self.stop_tries < STOP_TRIES {
            self.stop_for_good();
        } else if let Some((order, peer)) = self.waiter.orders.pop_front() {
            match self.obey(order, is_early) {
                Some(answer) => self.answer(&peer, answer),
                None => self.waiter.orders.push_front((order, peer)),
            }
        } else {
            self.waiter.wait(until_look);
        }
    }

    /// Finds the reasons to end that no event tells. Gives the time until it should look again.
    fn look_around(&mut self) -> Duration {
        let waiter = &mut self.waiter;
        if Instant::now() >= self.room.next_look {
            if self.room.is_short(&waiter.profiler.scratch) {
                waiter.end_for(Reason::ScratchIsFull);
            }
            let is_by_range = self.request.capture.is_by_range();
            match is_by_range
                .then(|| results::finished_ranges(self.request, &waiter.profiler.scratch))
                .flatten()
            {
                Some(MAX_RANGES) => waiter.end_for(Reason::TooManyRanges),
                Some(_) => waiter.end_for(Reason::WindowClosed),
                None => {}
            }
        }
        let mut next = self.room.next_look;
        if let Capture::Time { to: Some(to), .. } = self.request.capture {
            match waiter.started + Duration::from_secs(to.0.into()) {
                end if end > Instant::now() => next = next.min(end),
                _ => waiter.end_for(Reason::WindowClosed),
            }
        }
        next.saturating_duration_since(Instant::now())
    }

    fn stop_for_good(&mut self) {
        let waiter = &mut self.waiter;
        // The program may have ended already, and then nsys stops by itself.
        waiter.wait(Duration::ZERO);
        if waiter.program.is_some() {
            return;
        }
        waiter.profiler.fuse.stop_preloading();
        let is_idle = self.request.capture == Capture::Manual && !self.is_open;
        self.stop_tries += 1;
        let is_closed = is_idle || self.close_window();
        let waiter = &mut self.waiter;
        // After the last range there is nothing to stop.
        let is_over =
            self.request.capture.is_by_range() && !waiter.profiler.scratch.has_raw_capture();
        self.has_stopped = is_closed || is_over;
        if self.has_stopped {
            self.lease.let_go();
        } else if self.stop_tries < STOP_TRIES {
            waiter.wait(STOP_PAUSE);
        } else if waiter.program.is_none() {
            let words = waiter.profiler.last_words();
            waiter.record.warn_now(format!(
                "nsys did not close the window{words}, so it collects until the program ends."
            ));
        }
    }

    /// Whether nsys did. A refusal is worth another try, but after a hang it gets no more commands.
    fn close_window(&mut self) -> bool {
        let exit = self.waiter.stop();
        if exit.is_none() {
            (self.stop_hung, self.stop_tries) = (true, STOP_TRIES);
        }
        exit == Some(Exit::Code(0))
    }

    /// The new reports, or a problem. `None` if the order ends collection, and is answered after
    /// that.
    fn obey(
        &mut self,
        order: ControlCommand,
        is_early: bool,
    ) -> Option<Result<Vec<String>, String>> {
        let waiter = &mut self.waiter;
        let refusal = |what: &str, waiter: &Waiter| {
            format!("nsys did not {what}{}.", waiter.profiler.last_words())
        };
        Some(match (order, self.request.capture == Capture::Manual) {
            _ if self.stop_tries == STOP_TRIES => Err(refusal("stop", waiter)),
            (ControlCommand::Start, false) => {
                Err("only a step with --nsys-capture=manual can be started.".into())
            }
            (ControlCommand::Stop, false) if is_early => {
                Err("its window has not opened yet.".into())
            }
            (ControlCommand::Stop, false) => {
                waiter.end_for(Reason::Ordered);
                return None;
            }
            (ControlCommand::Start, true) => {
                waiter.profiler.unsaved.set(true);
                self.is_open = self.is_open || waiter.succeeds(waiter.profiler.start());
                waiter.profiler.unsaved.set(self.is_open);
                self.was_started = Some(self.is_open);
                if self.is_open {
                    Ok(Vec::new())
                } else {
                    Err(refusal("start", waiter))
                }
            }
            (ControlCommand::Stop, true) if !self.is_open => {
                Err("it is not collecting. Run slurm-nsys start first.".into())
            }
            (ControlCommand::Stop, true) => {
                self.is_open = !self.close_window();
                if self.waiter.program.is_some() {
                    return None;
                } else if self.is_open {
                    return Some(Err(refusal("stop", &self.waiter)));
                }
                self.convert_what_nsys_could_not();
                let waiter = &mut self.waiter;
                let earlier = waiter.record.results().len();
                results::save_window(self.request, &mut waiter.profiler, &mut waiter.record);
                self.results_after(earlier)
            }
        })
    }

    fn results_after(&self, earlier: usize) -> Result<Vec<String>, String> {
        let results = self.waiter.record.results().split_off(earlier);
        if results.is_empty() {
            Err("no report. The job's output says why.".into())
        } else {
            Ok(results)
        }
    }

    fn answer(&self, peer: &UnixStream, result: Result<Vec<String>, String>) {
        let manifest = &self.waiter.record.manifest;
        let (step, problem) = (manifest.step.clone(), result.as_ref().err().cloned());
        let _ = control::send(
            peer,
            &Answer {
                step,
                rank: manifest.rank,
                reports: result.unwrap_or_default(),
                problem,
            },
        );
    }

    /// After the last report.
    fn answer_until_the_end(&mut self) {
        loop {
            self.waiter.stop_watching_nsys();
            while let Some((order, peer)) = self.waiter.orders.pop_front() {
                let too_late = Err("its capture has ended for good.".into());
                self.answer(
                    &peer,
                    if order == ControlCommand::Stop {
                        self.results_after(0)
                    } else {
                        too_late
                    },
                );
            }
            if self.waiter.program.is_some() {
                break;
            }
            self.waiter.wait(FOR_EVER);
        }
        let deadline = Instant::now() + LAST_GRACE;
        while self.has_stopped && self.waiter.nsys_exit.is_none() && Instant::now() < deadline {
            self.waiter
                .wait(deadline.saturating_duration_since(Instant::now()));
        }
    }

    fn convert_what_nsys_could_not(&mut self) {
        let waiter = &mut self.waiter;
        for raw in results::unconverted(&waiter.profiler) {
            let report = raw.with_extension("nsys-rep");
            let is_converted =
                waiter.succeeds(waiter.profiler.import(&raw, &report)) && report.exists();
            let _ = fs::remove_file(if is_converted { raw } else { report });
        }
    }

    /// nsys can hang halfway through a conversion that succeeds at a second try. Tells whether one
    /// did.
    fn convert_again(&mut self) -> bool {
        let waiter = &mut self.waiter;
        let Some((raw, report)) = results::half_converted(self.request, &waiter.profiler.scratch)
        else {
            return false;
        };
        waiter.kill_hung_nsys();
        let second = raw.with_extension("nsys-rep");
        let is_converted =
            waiter.succeeds(waiter.profiler.import(&raw, &second)) && is_whole_report(&second);
        is_converted
            && fs::rename(second, report)
                .and_then(|()| fs::remove_file(raw))
                .is_ok()
    }
}
