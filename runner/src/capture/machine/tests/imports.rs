//! A raw capture is secured first, and converted only if time and memory allow.

use super::simulation::{OK, Simulation, TERMS};
use crate::capture::machine::{Action, Input, NsysCommand, Terms};
use crate::event::LeftRaw;
use slurm_nsys_protocol::capture::Convert;

/// nsys ends at second 100, and leaves a raw capture.
fn after_nsys(terms: Terms, free_gib: u64) -> Simulation {
    let mut run = Simulation::under("all", terms);
    run.nsys.unconverted = vec!["raw".into()];
    (run.nsys.free_memory, run.nsys.makes_progress) = (free_gib << 30, true);
    run.at(100, Input::ProgramEnded(Some(OK)))
        .at(100, Input::NsysExited(OK));
    assert_eq!(run.times_of(Action::Secure), [100]);
    run
}

fn has_started(run: &Simulation) -> bool {
    !run.times_of(Action::Run(NsysCommand::Import("raw".into())))
        .is_empty()
}

#[test]
fn with_later_the_step_ends_without_the_importer() {
    let run = after_nsys(
        Terms {
            convert: Convert::Later,
            ..TERMS
        },
        64,
    );
    assert_eq!(
        (run.end().0, run.end().1.left_raw),
        (100, Some(LeftRaw::AsAsked))
    );
    assert!(!has_started(&run));
}

#[test]
fn a_conversion_starts_only_if_those_of_all_ranks_fit_into_memory() {
    assert!(has_started(&after_nsys(TERMS, 4)));
    let run = after_nsys(
        Terms {
            ranks_on_node: 64,
            ..TERMS
        },
        4,
    );
    assert_eq!(run.end().1.left_raw, Some(LeftRaw::NoMemory));
    assert!(!has_started(&run));
}

#[test]
fn a_conversion_that_outgrows_the_memory_is_killed() {
    let mut run = after_nsys(TERMS, 4);
    run.until(110).nsys.free_memory = 16 << 20;
    assert_eq!(run.until(200).end().1.left_raw, Some(LeftRaw::NoMemory));
    assert_eq!(run.times_of(Action::KillCommand), [110]);
}

#[test]
fn a_conversion_is_given_up_ahead_of_the_earliest_kill() {
    let mut run = after_nsys(TERMS, 64);
    for (second, kill) in [(101, 130), (102, 160)] {
        let kill = run.instant(kill);
        run.at(second, Input::MayBeKilledAt(kill));
    }
    let (second, end) = run.until(200).end();
    assert_eq!((second, end.left_raw), (127, Some(LeftRaw::NoTime)));
    assert_eq!(run.times_of(Action::KillCommand), [127]);
}

#[test]
fn a_kill_that_never_came_stops_no_later_conversion() {
    let mut run = Simulation::new("all");
    let kill = run.instant(30);
    run.at(0, Input::MayBeKilledAt(kill)).nsys.unconverted = vec!["raw".into()];
    assert!(has_started(run.at(100, Input::NsysExited(OK))));
}
