//! nsys hangs, crashes or refuses, and the program is never held up for ever.

use super::simulation::{OK, Simulation};
use crate::capture::machine::{Action, Answer, Input, NsysCommand, Refusal};
use crate::event::StopReason;
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_node::control::ControlCommand;

const DAY: u64 = 86_400;

fn after_a_program_of_100_seconds() -> Simulation {
    let mut run = Simulation::new("all");
    run.at(100, Input::ProgramEnded(Some(OK)));
    run
}

#[test]
fn without_a_fault_nsys_gets_no_command_and_ends_by_itself() {
    let mut run = after_a_program_of_100_seconds();
    run.at(103, Input::NsysExited(OK));
    let (second, end) = run.end();
    assert_eq!((second, end.nsys, end.reason), (103, Some(OK), None));
    assert_eq!(run.times_of(Action::ReleaseShim), [100]);
    assert_eq!(run.times_of(Action::ReleaseLeases), [103]);
    assert!(run.stops().is_empty() && run.machine.is_done());
}

#[test]
fn after_the_program_nsys_gets_15_seconds_asleep_60_busy_and_two_hours_with_progress() {
    for (is_busy, makes_progress, seconds) in
        [(false, false, 15), (true, false, 60), (false, true, 7200)]
    {
        let mut run = after_a_program_of_100_seconds();
        (run.nsys.is_busy, run.nsys.makes_progress) = (is_busy, makes_progress);
        let (second, end) = run.until(DAY).end();
        assert_eq!((second, end.nsys), (100 + seconds, None));
        assert_eq!(run.times_of(Action::KillNsys), [second]);
        assert!(run.machine.is_done());
    }
}

#[test]
fn an_idle_nsys_is_not_taken_for_hung_while_the_program_runs() {
    let mut run = Simulation::new("all");
    run.at(DAY, Input::ProgramEnded(Some(OK)))
        .at(DAY, Input::NsysExited(OK));
    assert_eq!(run.end().1.nsys, Some(OK));
}

#[test]
fn a_conversion_that_hung_is_tried_once_more() {
    for (importer, is_converted, second) in [
        (Some(OK), true, 115),
        (Some(Exit::Code(1)), false, 115),
        (None, false, 130),
    ] {
        let mut run = after_a_program_of_100_seconds();
        run.nsys.half_converted = Some("raw".into());
        run.commands_exit = importer;
        let (ended, end) = run.until(DAY).end();
        assert_eq!(
            (ended, end.nsys, end.converted_again),
            (second, None, is_converted)
        );
        assert_eq!(
            run.times_of(Action::Run(NsysCommand::Import("raw".into()))),
            [115]
        );
    }
}

#[test]
fn one_of_several_captures_is_not_converted_again() {
    let mut run = Simulation::new("cuda-api");
    (run.nsys.half_converted, run.commands_exit) = (Some("raw".into()), Some(OK));
    run.at(100, Input::ProgramEnded(Some(OK))).until(DAY);
    assert!(!run.end().1.converted_again);
}

#[test]
fn our_own_importer_converts_each_capture_and_gets_a_second_try_if_it_hangs() {
    let mut run = after_a_program_of_100_seconds();
    run.nsys.unconverted = vec!["a".into(), "b".into()];
    run.at(100, Input::NsysExited(OK))
        .at(102, Input::CommandExited(OK))
        .until(DAY);
    let finished = |raw: &str, succeeded| {
        run.times_of(Action::FinishImport {
            raw: raw.into(),
            succeeded,
        })
    };
    assert_eq!(
        (finished("a", true), finished("b", false)),
        (vec![102], vec![130])
    );
    assert_eq!(run.times_of(Action::KillCommand), [115, 130]);
}

#[test]
fn when_nsys_crashes_the_results_are_saved_and_the_program_runs_on() {
    let mut run = Simulation::new("all");
    run.at(5, Input::NsysExited(Exit::Signal(libc::SIGSEGV)))
        .until(DAY);
    let (second, end) = run.end();
    assert_eq!(
        (second, end.nsys, end.ran_for),
        (5, Some(Exit::Signal(libc::SIGSEGV)), None)
    );
    assert_eq!(run.times_of(Action::DisableInjection), [5]);
    assert!(run.times_of(Action::KillNsys).is_empty() && !run.machine.is_done());
    assert!(run.at(DAY, Input::ProgramEnded(Some(OK))).machine.is_done());
}

#[test]
fn a_stop_that_is_refused_is_tried_ten_times() {
    let mut run = Simulation::new("all");
    run.commands_exit = Some(Exit::Code(1));
    run.at(10, Input::MustStop(StopReason::ScratchIsFull))
        .until(100);
    assert_eq!(run.stops(), [10, 10, 11, 11, 12, 12, 13, 13, 14, 14]);
    assert_eq!(run.times_of(Action::WarnWindowNotClosed), [14]);
    run.at(100, Input::ProgramEnded(Some(OK)))
        .at(101, Input::NsysExited(OK));
    assert_eq!(run.end().1.reason, None);
}

#[test]
fn a_stop_that_hangs_is_not_repeated_and_is_awaited_at_the_end() {
    let mut run = Simulation::new("all");
    // The capture's files grow, but that is no sign of life from `nsys stop`.
    run.nsys.makes_progress = true;
    run.at(10, Input::Control(ControlCommand::Stop, "user"))
        .until(100);
    assert_eq!(run.stops(), [10]);
    assert_eq!(
        run.times_of(Action::Answer(
            "user",
            Answer::Refused(Refusal::NsysDidNotStop)
        )),
        [25]
    );
    assert!(run.times_of(Action::KillCommand).is_empty());

    run.at(100, Input::ProgramEnded(Some(OK)))
        .at(101, Input::NsysExited(OK))
        .at(140, Input::CommandExited(OK));
    let (second, end) = run.end();
    assert_eq!((second, end.stop_hung), (140, true));
}

#[test]
fn a_start_that_hangs_is_killed_and_refused() {
    let mut run = Simulation::new("manual");
    run.at(10, Input::Control(ControlCommand::Start, "user"))
        .until(100);
    assert_eq!(run.times_of(Action::KillCommand), [25]);
    assert_eq!(
        run.times_of(Action::Answer(
            "user",
            Answer::Refused(Refusal::NsysDidNotStart)
        )),
        [25]
    );
    assert!(!run.machine.has_unsaved_events());
}

#[test]
fn the_shim_outlives_the_program_while_a_stop_is_on_its_way() {
    for (stop_ends, released) in [(13, 13), (30, 20)] {
        let mut run = Simulation::new("all");
        run.at(10, Input::MustStop(StopReason::StopCommand))
            .at(11, Input::ProgramEnded(Some(OK)));
        run.at(stop_ends, Input::CommandExited(OK));
        assert_eq!(run.times_of(Action::ReleaseShim), [released]);
    }
}

#[test]
fn after_a_saved_report_nsys_gets_two_seconds_to_clean_up() {
    let mut run = Simulation::new("all");
    run.at(10, Input::MustStop(StopReason::StopCommand))
        .nsys
        .has_raw_capture = false;
    run.at(11, Input::CommandExited(OK))
        .at(100, Input::ProgramEnded(Some(OK)));
    assert!(!run.until(101).machine.is_done());
    assert!(run.until(102).machine.is_done());
}

#[test]
fn an_nsys_whose_files_were_removed_is_not_waited_for() {
    let mut run = Simulation::new("all");
    run.until(50).nsys.has_lost_scratch = true;
    let (second, end) = run.at(100, Input::ProgramEnded(Some(OK))).end();
    assert_eq!((second, end.lost_scratch), (100, true));
    assert_eq!(run.times_of(Action::KillNsys), [100]);
}
