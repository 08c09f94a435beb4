//! Patterns of MPI in which the shortest collective does not tell the whole story.

use super::*;

/// Simulates ranks that work and meet. Times are in milliseconds.
struct World {
    clocks: Vec<f64>,
    /// Each event has its rank, its name and its times. A collective has its communicator too.
    events: Vec<(usize, &'static str, [f64; 2], Option<i64>)>,
}

impl World {
    fn new(ranks: usize) -> World {
        let mut world = World {
            clocks: vec![0.0; ranks],
            events: Vec::new(),
        };
        world.meet_all("MPI_Init");
        world
    }

    fn work(&mut self, range: &'static str, mut ms: impl FnMut(usize) -> f64) {
        for (rank, clock) in self.clocks.iter_mut().enumerate() {
            let start = std::mem::replace(clock, *clock + ms(rank));
            self.events
                .extend((*clock > start).then_some((rank, range, [start, *clock], None)));
        }
    }

    fn meet(&mut self, call: &'static str, ranks: &[usize], handle: i64) {
        let end = ranks
            .iter()
            .map(|rank| self.clocks[*rank])
            .fold(0.0, f64::max)
            + 0.2;
        for rank in ranks {
            self.events
                .push((*rank, call, [self.clocks[*rank], end], Some(handle)));
            self.clocks[*rank] = end;
        }
    }

    fn meet_all(&mut self, call: &'static str) {
        self.meet(call, &Vec::from_iter(0..self.clocks.len()), 1);
    }

    /// Handles 2 and 3 are the rows and the columns of a grid of two by two.
    fn export(mut self) -> TempDir {
        self.meet_all("MPI_Finalize");
        step(self.clocks.len(), |rank, export| {
            let (row, column) = (["0,1", "2,3"][rank / 2 % 2], ["0,2", "1,3"][rank % 2]);
            export.sql(&format!(
                "CREATE TABLE MPI_RANKS AS SELECT 100 << 24 AS globalTid, {rank} AS rank;
                 CREATE TABLE MPI_COMMUNICATORS (rank, commHandle, parentHandle, size, members);
                 INSERT INTO MPI_COMMUNICATORS VALUES ({rank}, 1, 0, {}, NULL), ({rank}, 2, 1, 2, \
                 '{row}'), ({rank}, 3, 1, 2, '{column}')",
                self.clocks.len()
            ));
            for (_, name, times, handle) in self.events.iter().filter(|event| event.0 == rank) {
                match handle {
                    Some(handle) => export.collective_on(*handle, name, *times),
                    None => export.range(name, *times),
                }
            }
            self.clocks[rank] + 1.0
        })
    }
}

/// Runs a loop of `compute` and an allreduce. `ms` takes the iteration and the rank.
fn looped(ranks: usize, iterations: usize, mut ms: impl FnMut(usize, usize) -> f64) -> World {
    let mut world = World::new(ranks);
    for iteration in 0..iterations {
        world.work("compute", |rank| ms(iteration, rank));
        world.meet_all("MPI_Allreduce");
    }
    world
}

#[test]
fn a_few_noisy_iterations_blame_nobody_but_a_few_clear_ones_do() {
    let mut random = fastrand::Rng::with_seed(3);
    for (ranks, iterations) in [(4, 3), (2, 5), (4, 8)].into_iter().cycle().take(30) {
        let noisy = looped(ranks, iterations, |_, _| 850.0 + 300.0 * random.f64());
        assert_eq!(verdicts(&summary(noisy.export())), [""; 0]);
    }
    let clear = looped(
        4,
        4,
        |_, rank| if rank == 1 { 40.0 } else { 20.0 } + 0.5 * random.f64(),
    );
    assert_eq!(verdicts(&summary(clear.export())), ["LateRank [1] compute"]);
}

#[test]
fn stalls_of_both_workers_count_and_short_ones_count_if_they_recur() {
    let both = looped(2, 20, |iteration, rank| match (iteration, rank) {
        (5, 0) => 650.0,
        (12, 1) => 550.0,
        _ => 50.0,
    });
    assert_eq!(
        verdicts(&summary(both.export())),
        [
            "SlowIteration [0] compute [5]",
            "SlowIteration [1] compute [12]"
        ]
    );
    let short = |every: usize| {
        looped(4, 20, move |iteration, rank| {
            if rank == 2 && iteration % every == 4 {
                55.0
            } else {
                20.0
            }
        })
    };
    assert_eq!(
        verdicts(&summary(short(5).export())),
        ["SlowIteration [2] compute [4, 9, 14, 19]"]
    );
    assert_eq!(verdicts(&summary(short(20).export())), [""; 0]);
}

#[test]
fn a_delay_that_moves_from_rank_to_rank_gets_a_note_and_no_blame() {
    let summary = summary(
        looped(
            4,
            40,
            |iteration, rank| if iteration % 4 == rank { 110.0 } else { 50.0 },
        )
        .export(),
    );
    assert_eq!(summary.findings, []);
    assert_shows(
        &summary,
        "None of the 4 workers stands out as late. They wait for whichever is last for 2.40 s of \
         4.41 s",
    );
}

#[test]
fn the_rows_and_columns_of_a_grid_are_one_group() {
    let mut world = World::new(4);
    for _ in 0..20 {
        world.work("compute", |rank| if rank == 2 { 75.0 } else { 50.0 });
        for (ranks, handle) in [([0, 1], 2), ([2, 3], 2), ([0, 2], 3), ([1, 3], 3)] {
            world.meet("MPI_Allreduce", &ranks, handle);
        }
    }
    let summary = summary(world.export());
    assert_eq!(
        (verdicts(&summary), summary.findings.len(), summary.warnings),
        (vec!["LateRank [2] compute".to_owned()], 1, vec![])
    );
}

#[test]
fn a_rank_that_falls_behind_where_no_call_holds_the_others_is_found_at_the_end() {
    let mut world = World::new(4);
    for _ in 0..30 {
        world.work("compute", |rank| if rank == 2 { 80.0 } else { 50.0 });
        for rank in 0..4 {
            world.meet("MPI_Bcast", &[rank], 1);
        }
    }
    let summary = summary(world.export());
    assert_eq!(
        (verdicts(&summary), summary.findings.len()),
        (vec!["LateRank [2] compute".to_owned()], 1)
    );
    assert_shows(&summary, "wait for it in MPI_Finalize");
}

#[test]
fn a_stall_is_matched_with_the_wait_of_a_later_iteration_also_at_the_start_of_a_scope() {
    let mut world = World::new(4);
    for iteration in 0..24 {
        world.work("step", |rank| {
            if (iteration, rank) == (9, 1) {
                650.0
            } else {
                50.0
            }
        });
        if iteration % 8 == 7 {
            world.work("update", |_| 1.0);
            world.meet_all("MPI_Allreduce");
        }
    }
    let directory = world.export();
    for iterations in [None, Some(9..=20)] {
        let summary = try_summary(
            directory.path(),
            &Scope {
                iterations,
                ..Scope::default()
            },
        )
        .unwrap();
        assert_eq!(verdicts(&summary), ["SlowIteration [1] step [9]"]);
    }
}

#[test]
fn waiting_before_the_loop_gets_a_note_and_no_blame() {
    let mut world = World::new(4);
    world.work("read_input", |rank| if rank == 0 { 3000.0 } else { 0.0 });
    world.meet_all("MPI_Bcast");
    for _ in 0..20 {
        world.work("compute", |_| 50.0);
        world.meet_all("MPI_Allreduce");
    }
    let summary = summary(world.export());
    assert_eq!(summary.findings, []);
    assert_shows(
        &summary,
        "Rank 0 (n0) makes the others wait 3.00 s in `read_input`, during the start-up or after \
         the loop.",
    );
}
