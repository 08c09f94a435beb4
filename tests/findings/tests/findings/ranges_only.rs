//! Workers whose communication was not traced, as with gloo.

use super::*;

/// Runs 20 iterations of these phases, each 20 ms long. All workers leave the phase `meeting`
/// together, and worker 1 loses `lost(iteration)` ms in the phase `slow`.
fn run(
    workers: usize,
    phases: &[&str],
    meeting: Option<usize>,
    slow: usize,
    lost: fn(usize) -> f64,
) -> Summary {
    let (mut clocks, mut ranges) = (vec![0.0; workers], vec![Vec::new(); workers]);
    for iteration in 0..20 {
        let starts = clocks.clone();
        for (phase, name) in phases.iter().enumerate() {
            let ends = Vec::from_iter((0..workers).map(|worker| {
                clocks[worker]
                    + 20.0
                    + if (worker, phase) == (1, slow) {
                        lost(iteration)
                    } else {
                        0.0
                    }
            }));
            for worker in 0..workers {
                let end = if Some(phase) == meeting {
                    ends.iter().copied().fold(0.0, f64::max)
                } else {
                    ends[worker]
                };
                ranges[worker].push((name.to_string(), [clocks[worker], end]));
                clocks[worker] = end;
            }
        }
        for worker in 0..workers {
            ranges[worker].push((
                format!("sweep {iteration}"),
                [starts[worker], clocks[worker]],
            ));
        }
    }
    summary(step(workers, |rank, export| {
        for (name, times) in &ranges[rank] {
            export.range(name, *times);
        }
        clocks[rank] + 10.0
    }))
}

const DDP: [&str; 4] = ["data", "forward", "backward", "optimizer"];
const STEADY: fn(usize) -> f64 = |_| 30.0;
const STALLS: fn(usize) -> f64 = |iteration| {
    if [7, 13].contains(&iteration) {
        600.0
    } else {
        0.0
    }
};

#[test]
fn the_range_that_differs_first_is_the_work_wherever_the_workers_meet() {
    for workers in [2, 4] {
        for (phases, meeting, slow) in [
            (&DDP[..], 2, 1),
            (&DDP, 2, 3),
            (&["a", "b"], 1, 0),
            (&["a", "b"], 0, 1),
            (&["barrier", "b"], 0, 1),
        ] {
            let verdicts = [STEADY, STALLS]
                .map(|lost| verdicts(&run(workers, phases, Some(meeting), slow, lost)).join("; "));
            let range = phases[slow];
            assert_eq!(
                verdicts,
                [
                    format!("LateRank [1] {range}"),
                    format!("SlowIteration [1] {range} [7, 13]")
                ],
                "{workers} {phases:?} {meeting}"
            );
        }
    }
}

#[test]
fn the_guess_is_worded_as_one_and_names_the_api_to_add() {
    let summary = run(4, &DDP, Some(2), 1, STALLS);
    assert_shows(
        &summary,
        "the other workers seem to wait for it in `backward`. To be sure, trace their \
         communication: add mpi",
    );
    assert_eq!(summary.slowest.unwrap().label, "1");
}

#[test]
fn a_slow_backward_pass_is_blamed_only_where_it_cannot_be_waiting() {
    assert_eq!(
        verdicts(&run(4, &DDP, Some(3), 2, STEADY)),
        ["LateRank [1] backward"]
    );
    assert_eq!(verdicts(&run(2, &DDP, Some(3), 2, STEADY)), [""; 0]);
}

#[test]
fn a_worker_for_which_nobody_waits_still_holds_its_step_up() {
    let summary = run(4, &DDP, None, 1, STEADY);
    assert_eq!(verdicts(&summary), ["LateRank [1] forward"]);
    assert_shows(&summary, "no waiting for it was recorded");
}

#[test]
fn work_whose_name_sounds_like_waiting_is_not_taken_for_it() {
    let phases = ["sync_data", "forward", "backward"];
    assert_eq!(
        verdicts(&run(4, &phases, Some(2), 0, STEADY)),
        ["LateRank [1] sync_data"]
    );
    assert_eq!(verdicts(&run(2, &phases, Some(2), 0, STEADY)), [""; 0]);
}
