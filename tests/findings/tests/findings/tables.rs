//! Workers, folded names and own times.

use super::*;

#[test]
fn launchers_data_loaders_and_idle_threads_are_not_workers() {
    let summary = summary(step(1, |_, export| {
        export.os_call("waitpid", [0.0, 3000.0]);
        for pid in [101, 102] {
            for start in (0..20).map(|round| f64::from(round) * 100.0) {
                (export.pid, export.thread) = (pid, 0);
                export.range("train", [start, start + 90.0]);
                export.os_call("write", [start, start + 1.0]);
                export.thread = 50;
                export.os_call("pthread_cond_wait", [start, start + 99.0]);
                (export.pid, export.thread) = (pid + 10, 0);
                export.range("collate", [start, start + 99.0]);
            }
        }
        3000.0
    }));
    assert_eq!(
        Vec::from_iter(summary.workers.iter().map(|worker| worker.pid)),
        [Some(101), Some(102)]
    );
    assert_eq!(
        (
            ms(row(&summary, Kind::Nvtx, "train").max),
            row(&summary, Kind::Nvtx, "collate (auxiliary processes)")
                .all
                .count
        ),
        (1800, 40)
    );
    assert_shows(
        &summary,
        "OS calls share count each min mean max at write 100%",
    );
    // The tables for scripts keep their sums by rank.
    assert_eq!(
        Vec::from_iter(summary.tables[1].rows.iter().map(|row| &*row.name)),
        ["pthread_cond_wait", "waitpid", "write"]
    );
}

#[test]
fn counters_are_folded_before_the_limit_on_names_and_layers_are_not() {
    let summary = summary(step(1, |_, export| {
        for id in 0..50_100 {
            export.range(
                &format!("aten::mm, seq = {id}, op_id = {id}"),
                [f64::from(id) / 100.0; 2],
            );
        }
        for id in 0..6 {
            let start = 600.0 + f64::from(id) * 10.0;
            export.range(&format!("solve {id}"), [start, start + 9.0]);
            export.range(&format!("layer {}", id % 2), [start, start + 2.0]);
        }
        export.range("save_checkpoint", [700.0, 1200.0]);
        1300.0
    }));
    let rows = summary.worker_tables[0]
        .rows
        .iter()
        .map(|row| (&*row.name, row.all.count, ms(row.own_ns.unwrap())));
    assert_eq!(
        Vec::from_iter(rows),
        [
            ("save_checkpoint", 1, 500),
            ("solve", 6, 42),
            ("layer 0", 3, 6),
            ("layer 1", 3, 6),
            ("aten::mm", 50_100, 0)
        ]
    );
    assert_eq!(
        (&summary.warnings, summary.tables[0].rows.len()),
        (&vec![], 50_001)
    );
}

#[test]
fn one_worker_gets_each_total_once() {
    let summary = summary(step(1, |_, export| {
        export.range("outer", [0.0, 700.0]);
        export.range("inner", [100.0, 200.0]);
        export.range("inner", [300.0, 420.0]);
        1000.0
    }));
    assert_shows(
        &summary,
        "share count each own total outer 69% 1 700 ms 480 ms 700 ms inner 31% 2 110 ms 220 ms \
         220 ms",
    );
}

#[test]
fn the_json_reads_back_whole() {
    let summary = summary(simulated(&Job {
        jitter: 0.0,
        ..Job::random(1, true)
    }));
    let loaded: Summary = serde_json::from_str(&serde_json::to_string(&summary).unwrap()).unwrap();
    assert!(!loaded.findings.is_empty());
    assert_eq!(
        (
            loaded.findings,
            loaded.gpus,
            loaded.workers,
            loaded.iterations
        ),
        (
            summary.findings,
            summary.gpus,
            summary.workers,
            summary.iterations
        )
    );
}

#[test]
fn absurd_times_cause_no_panic() {
    for seed in 0..30 {
        let summary = summary(step(3, |rank, export| {
            let mut random = fastrand::Rng::with_seed(seed * 3 + rank as u64);
            let mut times = || {
                [(); 2].map(|()| {
                    random
                        .choice([-9e12, -5.0, 0.0, 1.0, 7.0, 500.0, 9e12])
                        .unwrap()
                })
            };
            for _ in 0..6 {
                export.range(["step", "layer 1", "wait"][seed as usize % 3], times());
                export.range("other", times());
                if seed % 2 == 0 {
                    let launch = export.cuda_call("cudaLaunchKernel", times());
                    export.kernel(["gemm", "ncclKernel"][rank % 2], times(), launch);
                    export.copy(i64::MAX, times());
                    export.collective("MPI_Barrier", times());
                }
            }
            times()[0]
        }));
        assert_shows(&summary, "reports of 3 of 3 ranks");
    }
}
