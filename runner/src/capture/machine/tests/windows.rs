//! Windows open and close by the clock, and by `slurm-nsys start` and `stop`.

use super::simulation::{OK, Simulation};
use crate::capture::machine::{Action, Answer, Input, NsysCommand, Refusal};
use crate::event::StopReason;
use slurm_nsys_node::control::{ControlCommand, Limit};

use ControlCommand::{Start, Stop};

fn refused(client: &'static str, refusal: Refusal) -> Action<&'static str> {
    Action::Answer(client, Answer::Refused(refusal))
}

#[test]
fn a_timed_window_closes_on_time_and_cannot_be_stopped_before_it_opens() {
    let mut run = Simulation::new("time:60-90");
    run.at(10, Input::Control(Stop, "early"))
        .at(11, Input::Control(Start, "start"));
    assert_eq!(
        run.times_of(refused("early", Refusal::WindowNotOpenYet)),
        [10]
    );
    assert_eq!(run.times_of(refused("start", Refusal::NotManual)), [11]);
    run.until(60).nsys.has_raw_capture = true;
    assert_eq!(run.until(91).stops(), [90]);
}

#[test]
fn a_stop_command_is_answered_once_the_report_is_saved() {
    let mut run = Simulation::new("all");
    run.at(10, Input::Control(Stop, "user"))
        .at(11, Input::CommandExited(OK));
    run.until(12).nsys.has_raw_capture = false;
    run.at(20, Input::Control(Start, "late"));
    assert_eq!(run.end().1.reason, Some(StopReason::StopCommand));
    assert_eq!(
        run.times_of(Action::Answer("user", Answer::Reports)),
        [run.end().0]
    );
    assert_eq!(run.end().0, 12);
    assert_eq!(
        run.times_of(refused("late", Refusal::CaptureHasEnded)),
        [20]
    );
}

#[test]
fn a_manual_capture_has_as_many_windows_as_it_is_asked_for() {
    let mut run = Simulation::new("manual");
    run.commands_exit = Some(OK);
    run.at(1, Input::Control(Stop, "idle"));
    for second in [10, 20] {
        run.at(second, Input::Control(Start, "user"))
            .at(second + 1, Input::Control(Start, "user"));
        assert!(run.machine.has_unsaved_events());
        assert!(
            !run.at(second + 5, Input::Control(Stop, "user"))
                .machine
                .has_unsaved_events()
        );
    }
    assert_eq!(run.times_of(refused("idle", Refusal::NotCollecting)), [1]);
    assert_eq!(run.times_of(Action::Run(NsysCommand::Start)), [10, 20]);
    assert_eq!(
        run.times_of(Action::Answer("user", Answer::Started)),
        [10, 11, 20, 21]
    );
    assert_eq!(run.times_of(Action::SaveWindow("user")), [15, 25]);
    assert!(run.times_of(Action::ReleaseLeases).is_empty());
}

#[test]
fn an_idle_manual_capture_ends_without_a_command_to_nsys() {
    let mut run = Simulation::new("manual");
    run.at(10, Input::MustStop(StopReason::TimeIsUp(Limit::Job)));
    assert_eq!((run.end().0, run.end().1.was_started), (10, None));
    assert!(run.stops().is_empty());
}

#[test]
fn a_stop_that_meets_the_programs_end_is_answered_with_all_reports() {
    let mut run = Simulation::new("manual");
    run.at(1, Input::Control(Start, "user"))
        .at(2, Input::CommandExited(OK));
    run.at(10, Input::Control(Stop, "user"))
        .at(11, Input::ProgramEnded(Some(OK)));
    run.at(12, Input::CommandExited(OK))
        .at(13, Input::NsysExited(OK));
    assert!(run.times_of(Action::SaveWindow("user")).is_empty());
    assert_eq!(run.times_of(Action::Answer("user", Answer::Reports)), [13]);
}
