//! Collection ends at a limit, and the program runs on.

use super::simulation::{OK, Simulation, TERMS};
use crate::capture::machine::{Action, Input, Terms};
use crate::event::{EarlySignal, StopReason};
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_node::control::Limit;
use slurm_nsys_protocol::capture::MaxSize;

/// Lets the `nsys stop` that was started at this second succeed, and returns the recorded reason.
fn reason_after_stop(run: &mut Simulation, second: u64) -> Option<StopReason> {
    assert_eq!(run.until(second).stops(), [second]);
    assert_eq!(run.times_of(Action::StopPreloading), [second]);
    run.nsys.has_raw_capture = false;
    let (_, end) = run.at(second, Input::CommandExited(OK)).end();
    assert_eq!((end.nsys, end.ran_for), (Some(OK), None));
    assert_eq!(run.times_of(Action::ReleaseLeases).first(), Some(&second));
    assert!(run.times_of(Action::KillNsys).is_empty());
    end.reason
}

#[test]
fn the_time_limit_stops_collection_and_the_first_reason_counts() {
    let mut run = Simulation::new("all");
    let time_is_up = StopReason::TimeIsUp(Limit::Step);
    run.at(3540, Input::MustStop(time_is_up))
        .at(3540, Input::MustStop(StopReason::Signal(libc::SIGTERM)));
    assert_eq!(reason_after_stop(&mut run, 3540), Some(time_is_up));
}

#[test]
fn collection_stops_while_the_report_still_fits_on_the_disk() {
    let mut run = Simulation::new("all");
    (run.nsys.free_bytes, run.nsys.captured_bytes) = (2 << 30, 1 << 30);
    assert!(run.until(50).stops().is_empty());
    run.nsys.captured_bytes = 2 << 30;
    assert_eq!(
        reason_after_stop(&mut run, 51),
        Some(StopReason::ScratchIsFull)
    );
}

#[test]
fn a_disk_that_another_job_fills_quickly_stops_collection_sooner() {
    let mut run = Simulation::new("all");
    for (second, free_gib) in [(10, 9), (11, 7), (12, 5), (13, 3)] {
        run.nsys.free_bytes = free_gib << 30;
        run.until(second);
    }
    assert_eq!(
        reason_after_stop(&mut run, 13),
        Some(StopReason::ScratchIsFull)
    );
}

#[test]
fn the_last_range_ends_collection_although_nsys_refuses_to_stop() {
    for (ranges, reason) in [
        (100, StopReason::TooManyRanges),
        (3, StopReason::WindowClosed),
    ] {
        let mut run = Simulation::new("nvtx:step");
        run.commands_exit = Some(Exit::Code(1));
        run.until(10).nsys.result_files = ranges;
        assert_eq!(run.until(20).end().1.reason, Some(reason));
        assert_eq!(run.stops(), [11]);
    }
}

#[test]
fn a_held_signal_may_go_as_soon_as_nsys_creates_a_result() {
    let mut run = Simulation::new("all");
    run.at(10, Input::MustStop(StopReason::Signal(libc::SIGTERM)));
    assert!(run.until(11).machine.has_unsaved_events());
    run.nsys.result_files = 1;
    assert!(!run.until(12).machine.has_unsaved_events());
}

#[test]
fn no_signal_is_held_for_a_window_that_has_not_opened() {
    let mut run = Simulation::new("time:60-");
    run.at(10, Input::MustStop(StopReason::Signal(libc::SIGTERM)));
    assert!(!run.machine.has_unsaved_events() && run.stops().is_empty());
}

#[test]
fn a_handled_signal_is_blamed_only_if_it_may_have_ended_the_program() {
    let (usr1, term) = (
        EarlySignal::Handled(libc::SIGUSR1),
        EarlySignal::Handled(libc::SIGTERM),
    );
    let killed = Exit::Code(128 + libc::SIGUSR1);
    for (signal, exit, is_blamed) in [(usr1, OK, false), (usr1, killed, true), (term, OK, true)] {
        let mut run = Simulation::new("all");
        run.at(1, Input::SignalSentEarly(signal))
            .at(2, Input::ProgramEnded(Some(exit)))
            .at(3, Input::NsysExited(OK));
        assert_eq!(run.end().1.early_signal, is_blamed.then_some(signal));
    }
}

#[test]
fn only_a_scratch_in_memory_counts_against_the_jobs_memory() {
    let mut run = Simulation::new("all");
    (run.nsys.free_memory, run.nsys.captured_bytes) = (2 << 30, 2 << 30);
    assert!(run.until(50).stops().is_empty());
    run.nsys.is_in_memory = true;
    assert_eq!(
        reason_after_stop(&mut run, 51),
        Some(StopReason::MemoryIsFull)
    );
}

#[test]
fn a_capture_stops_before_it_passes_its_largest_size() {
    let max_size = MaxSize(10 << 30);
    let mut run = Simulation::under("all", Terms { max_size, ..TERMS });
    let stopped_at = (1..10).find(|gib| {
        run.nsys.captured_bytes = gib << 30;
        !run.until(*gib).stops().is_empty()
    });
    assert_eq!(stopped_at, Some(8));
    run.nsys.has_raw_capture = false;
    let (_, end) = run.at(9, Input::CommandExited(OK)).end();
    assert_eq!(
        (end.reason, end.ran_for),
        (Some(StopReason::TooLarge(max_size.0)), None)
    );
}
