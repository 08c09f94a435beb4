//! `--iteration`, `--iterations`, `--from` and `--to`, and ranks with several windows.

use super::*;
use slurm_nsys_findings_tests::{Fault, Ranges};

fn stalling(ranges: Ranges) -> TempDir {
    let fault = Fault {
        workers: vec![1],
        iterations: vec![11],
        ms: 600.0,
        is_on_host: false,
    };
    simulated(&Job {
        ranges,
        jitter: 0.0,
        runs_ahead: true,
        faults: vec![fault],
        ..Job::default()
    })
}

#[test]
fn iterations_narrow_the_hosts_and_the_gpus_tables_though_the_gpu_lags() {
    for (ranges, first) in [(Ranges::Plain, 10), (Ranges::Numbered, 110)] {
        let scope = Scope {
            iterations: Some(first..=first + 2),
            ..Scope::default()
        };
        let summary = try_summary(stalling(ranges).path(), &scope).unwrap();
        let gemm = row(&summary, Kind::CudaKernels, "gemm");
        assert_eq!((gemm.all.count, ms(gemm.min), ms(gemm.max)), (12, 120, 720));
        assert_eq!(row(&summary, Kind::Nvtx, "forward").all.count, 12);
        assert_eq!(
            (
                summary.tables[0]
                    .rows
                    .iter()
                    .map(|row| row.all.count)
                    .sum::<u64>(),
                ms(summary.gpus[0].time.compute_ns)
            ),
            (36, 240)
        );
        assert_eq!(
            verdicts(&summary),
            [format!("SlowIteration [1] forward [{}]", first + 1)]
        );
    }
}

#[test]
fn a_span_of_time_cuts_the_events_at_its_ends() {
    let directory = step(1, |_, export| {
        export.range("outer", [0.0, 900.0]);
        export.range("early", [10.0, 20.0]);
        export.copy(1000, [50.0, 150.0]);
        1000.0
    });
    let scope = Scope {
        from: Some(100 * MS),
        to: Some(400 * MS),
        ..Scope::default()
    };
    let summary = try_summary(directory.path(), &scope).unwrap();
    let rows = summary
        .tables
        .iter()
        .flat_map(|table| &table.rows)
        .map(|row| (ms(row.all.total), row.all.bytes));
    assert_eq!(
        (Vec::from_iter(rows), summary.ranks[0].elapsed_ns),
        (vec![(50, 500), (300, 0)], Some(300 * MS))
    );
}

#[test]
fn a_named_range_is_the_iteration_and_a_scope_that_matches_nothing_is_an_error() {
    let directory = stalling(Ranges::Plain);
    let with = |scope: Scope| try_summary(directory.path(), &scope);
    let named = |name: &str| Scope {
        iteration: Some(name.into()),
        ..Scope::default()
    };
    assert_eq!(
        with(named("forward")).unwrap().iterations[0].name,
        "forward"
    );
    let errors = [
        (named("epoch"), "no worker has a range named"),
        (
            Scope {
                iterations: Some(50..=60),
                ..Scope::default()
            },
            "none of 50-60 was captured",
        ),
        (
            Scope {
                from: Some(100_000 * MS),
                ..Scope::default()
            },
            "no event lies between",
        ),
    ];
    for (scope, expected) in errors {
        let error = with(scope).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn windows_of_one_iteration_each_form_one_loop() {
    let directory = tempfile::tempdir().unwrap();
    for (rank, window) in (0..3).flat_map(|rank| (0..12).map(move |window| (rank, window))) {
        write_manifest(directory.path(), rank, 3, r#"{"code": 0}"#);
        let number = if window == 0 {
            String::new()
        } else {
            format!(".{}", window + 1)
        };
        let mut export = Export::open(
            &directory
                .path()
                .join(format!("rank{rank:04}{number}.sqlite")),
        );
        let end = if window == 10 { 700.0 } else { 100.0 };
        let done = if rank == 2 { end - 5.0 } else { 95.0 };
        export.range("step", [0.0, end]);
        export.range("forward", [0.0, done]);
        export.collective("MPI_Allreduce", [done, end]);
        export.finish(end + 1.0);
    }
    let summary = summary(&directory);
    assert_eq!(
        (verdicts(&summary), summary.workers.len()),
        (vec!["SlowIteration [2] forward [10]".to_owned()], 3)
    );
    assert_eq!(summary.warnings, []);
    std::fs::remove_file(directory.path().join("rank0001.5.sqlite")).unwrap();
    assert_shows(
        &super::summary(&directory),
        "1. On rank 1, windows are missing: as few as 11 of 12",
    );
}

#[test]
fn the_step_in_a_taken_name_is_not_the_number_of_a_window() {
    let directory = step(1, |_, export| {
        export.range("work", [0.0, 9.0]);
        10.0
    });
    for ending in ["json", "sqlite"] {
        let named = |stem: &str| directory.path().join(format!("{stem}.{ending}"));
        std::fs::rename(named("rank0000"), named("rank0000-1.3")).unwrap();
    }
    let summary = summary(&directory);
    assert_eq!((summary.ranks[0].rank, summary.warnings), (Some(0), vec![]));
}
