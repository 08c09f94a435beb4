//! Workers that make the others wait in NCCL or MPI.

use super::*;
use slurm_nsys_findings_tests::{Fault, Ranges};

fn fault(workers: &[usize], iterations: &[usize], ms: f64, is_on_host: bool) -> Fault {
    Fault {
        workers: workers.into(),
        iterations: iterations.into(),
        ms,
        is_on_host,
    }
}

fn with(faults: &[Fault]) -> Job {
    Job {
        faults: faults.into(),
        ..Job::default()
    }
}

#[test]
fn the_late_worker_is_the_one_with_the_shortest_collectives_and_is_followed_to_its_kernel() {
    let summary = summary(simulated(&Job {
        jitter: 0.0,
        ..with(&[fault(&[2], &[], 30.0, false)])
    }));
    assert_eq!(verdicts(&summary), ["LateRank [2] forward"]);
    assert_eq!(
        (
            ms(summary.findings[0].lost_ns.unwrap()),
            summary.findings[0].pid
        ),
        (600, Some(1002))
    );
    assert_shows(
        &summary,
        "rank2.sqlite (GPU 2) holds the job up by 600 ms of 2.30 s. It spends 30.0 ms more in the \
         kernel `gemm` of `forward` in each iteration, and the other workers wait for it in \
         ncclDevKernel_AllReduce_Sum_f32_RING_LL.",
    );
    let slowest = summary.slowest.unwrap();
    assert_eq!(
        (slowest.spread.max_rank_index, slowest.stands_out),
        (2, true)
    );
}

#[test]
fn stalls_are_named_with_their_iterations_also_if_the_host_runs_ahead_or_a_capture_starts_late() {
    for (runs_ahead, missed, ranges, numbers) in [
        (false, 0, Ranges::Plain, "[7, 13]"),
        (true, 0, Ranges::Plain, "[7, 13]"),
        (true, 3, Ranges::Numbered, "[107, 113]"),
        (false, 3, Ranges::Plain, "[7, 13]"),
    ] {
        let job = Job {
            runs_ahead,
            missed,
            ranges,
            ..with(&[fault(&[2], &[7, 13], 600.0, true)])
        };
        let summary = summary(simulated(&job));
        assert_eq!(
            verdicts(&summary),
            [format!("SlowIteration [2] data {numbers}")],
            "{job:?}"
        );
        let outliers = summary.iterations[0]
            .outliers
            .iter()
            .map(|outlier| outlier.worker_index);
        assert_eq!(Vec::from_iter(outliers), [Some(2); 2]);
    }
}

#[test]
fn a_steady_fault_and_a_stall_are_both_found_and_the_costlier_comes_first() {
    for workers in [2, 4] {
        let job = Job {
            workers,
            ..with(&[
                fault(&[0], &[], 100.0, false),
                fault(&[1], &[11], 800.0, true),
            ])
        };
        assert_eq!(
            verdicts(&summary(simulated(&job))),
            ["LateRank [0] forward", "SlowIteration [1] data [11]"]
        );
    }
}

#[test]
fn the_workers_of_a_slow_node_share_one_finding_but_a_majority_is_not_blamed() {
    let blamed = |slow: &[usize]| {
        let summary = summary(simulated(&Job {
            workers: 8,
            ..with(&[fault(slow, &[], 30.0, false)])
        }));
        Vec::from_iter(
            blames(&summary)
                .iter()
                .map(|finding| finding.worker_indexes.iter().sum::<usize>()),
        )
    };
    assert_eq!(blamed(&[4, 5, 6, 7]), [22]);
    assert_eq!(blamed(&[1, 2, 3, 4, 5, 6, 7]), [0; 0]);
}

#[test]
fn a_slow_first_iteration_is_start_up_and_one_that_is_slow_for_all_blames_nobody() {
    let summary = summary(simulated(&Job {
        skew_ms: 0.0,
        ..with(&[
            fault(&[1], &[0], 5000.0, true),
            fault(&[0, 1, 2, 3], &[9], 900.0, true),
        ])
    }));
    let [finding] = &summary
        .findings
        .iter()
        .filter(|own| own.kind != FindingKind::GpuIdle)
        .collect::<Vec<_>>()[..]
    else {
        panic!("{}", screen(&summary));
    };
    assert_eq!(
        (
            finding.rank_index,
            finding.range.as_deref(),
            finding.iterations.clone()
        ),
        (None, Some("data"), Some(vec![9]))
    );
    let iterations = &summary.iterations[0];
    assert_eq!(
        (
            iterations.count,
            iterations.warm_up_count,
            ms(iterations.start_up_ns.unwrap()) / 100,
            ms(iterations.steady_ns)
        ),
        (20, 1, 50, 86)
    );
}

#[test]
fn thousands_of_iterations_keep_the_number_of_the_stall() {
    let job = Job {
        workers: 2,
        iterations: 2100,
        pass_ms: 1.0,
        transfer_ms: 0.1,
        ..with(&[fault(&[1], &[1501], 2000.0, false)])
    };
    let summary = summary(simulated(&job));
    assert_eq!(
        (verdicts(&summary), summary.iterations[0].count),
        (vec!["SlowIteration [1] forward [1501]".to_owned()], 2100)
    );
}

#[test]
fn a_balanced_job_has_no_finding_and_no_warning() {
    let summary = summary(simulated(&Job::default()));
    assert_eq!((&summary.findings, &summary.warnings), (&vec![], &vec![]));
    assert_shows(
        &summary,
        "None of the 4 workers is late by more than the noise",
    );
    assert!(!summary.slowest.unwrap().stands_out);
}

/// `make accuracy` runs many more seeds.
#[test]
fn random_jobs_get_the_right_verdict_and_no_clock_changes_it() {
    for seed in 0..12 {
        let job = Job::random(seed, seed % 3 > 0);
        let [skewed, level] = [3_600_000.0, 0.0].map(|skew_ms| {
            summary(simulated(&Job {
                skew_ms,
                ..job.clone()
            }))
        });
        assert_eq!(
            (&skewed.findings, &skewed.gpus),
            (&level.findings, &level.gpus),
            "{job:?}"
        );
        let mut blamed = Vec::from_iter(
            blames(&level)
                .iter()
                .flat_map(|finding| finding.worker_indexes.clone()),
        );
        blamed.dedup();
        assert_eq!(
            blamed,
            job.faults
                .first()
                .map_or(vec![], |fault| fault.workers.clone()),
            "{job:?}"
        );
    }
}

#[test]
fn a_single_collective_is_enough_if_the_difference_is_large() {
    let summary = summary(step(2, |rank, export| {
        let busy = [300.0, 800.0][rank];
        export.kernel("gemm", [0.0, busy], None);
        export.kernel("ncclKernel_AllReduce", [busy, 820.0], None);
        1000.0
    }));
    assert_eq!(verdicts(&summary), ["LateRank [1] -"]);
    assert_shows(
        &summary,
        "Rank 1 (n0, GPU 0) holds the job up by 500 ms of 820 ms.",
    );
}

/// Each pair of ranks is balanced, and has a communicator of its own.
#[test]
fn groups_with_their_own_pace_are_not_compared_and_a_worker_that_matches_none_is_named() {
    let summary = summary(step(5, |rank, export| {
        let (count, work, wait) = [(30, 20.0, 15.0), (10, 100.0, 5.0), (12, 400.0, 1.0)][rank / 2];
        for start in (0..count).map(|round| f64::from(round) * (work + wait)) {
            export.kernel("gemm", [start, start + work], None);
            export.kernel(
                "ncclKernel_AllReduce",
                [start + work, start + work + wait],
                None,
            );
        }
        5000.0
    }));
    assert_eq!(verdicts(&summary), [""; 0]);
    assert_shows(
        &summary,
        "Warning, rank 4: these collectives or iterations cannot be matched",
    );
}

#[test]
fn transfer_that_nothing_hides_is_exposed_communication_and_blames_nobody() {
    let summary = summary(simulated(&Job {
        transfer_ms: 50.0,
        ..Job::default()
    }));
    let findings = summary
        .findings
        .iter()
        .map(|own| (own.kind, ms(own.lost_ns.unwrap()), own.rank_index));
    assert_eq!(
        Vec::from_iter(findings),
        [(FindingKind::ExposedCommunication, 1000, None)]
    );
}

/// The loop has no outer range, and the late worker's largest range is another than the others'.
#[test]
fn mpi_ranks_in_one_report_are_workers_of_their_own() {
    let summary = summary(step(1, |_, export| {
        for worker in 0..4 {
            export.pid = 200 - worker;
            export.sql(&format!(
                "CREATE TABLE IF NOT EXISTS MPI_RANKS (globalTid, rank); INSERT INTO MPI_RANKS \
                 VALUES ({} << 24, {worker})",
                export.pid
            ));
            for start in (0..10).map(|round| f64::from(round) * 160.0) {
                let done = start + if worker == 2 { 150.0 } else { 50.0 };
                export.range("compute", [start, done]);
                export.range("sum", [done, start + 160.0]);
                export.collective("MPI_Allreduce", [done, start + 160.0]);
            }
        }
        2000.0
    }));
    assert_eq!(verdicts(&summary), ["LateRank [2] compute"]);
    assert_shows(
        &summary,
        "MPI rank 2 (n0) holds the job up by 1.00 s of 1.60 s.",
    );
    assert_eq!(ms(row(&summary, Kind::Nvtx, "compute").max), 1500);
}

#[test]
fn of_six_findings_the_five_costliest_are_kept() {
    let stall = |worker: usize| {
        fault(
            &[worker],
            &[5 + 5 * worker],
            3e3 + 1e2 * worker as f64,
            true,
        )
    };
    let summary = summary(simulated(&Job {
        workers: 16,
        iterations: 40,
        ..with(&Vec::from_iter((0..6).map(stall)))
    }));
    let blamed = summary
        .findings
        .iter()
        .map(|own| own.worker_indexes.clone());
    assert_eq!(Vec::from_iter(blamed), [[5], [4], [3], [2], [1]]);
}

/// Ranks 0 and 1 are a balanced pair, and so are 2 and 3. Each pair computes, and then waits.
fn two_pairs(times_ms: [(f64, f64); 2]) -> Summary {
    summary(step(4, |rank, export| {
        let (work, wait) = times_ms[rank / 2];
        for start in (0..100).map(|round| f64::from(round) * (work + wait)) {
            export.kernel("gemm", [start, start + work], None);
            let times = [start + work, start + work + wait];
            export.kernel("ncclKernel_AllReduce", times, None);
        }
        11_000.0
    }))
}

#[test]
fn workers_that_drift_apart_do_not_wait_for_each_other() {
    let summary = two_pairs([(90.0, 10.0), (55.0, 40.0)]);
    assert_eq!(verdicts(&summary), [""; 0]);
}

#[test]
fn late_workers_that_may_have_a_communicator_of_their_own_are_named_as_a_guess() {
    let summary = two_pairs([(90.0, 10.0), (60.0, 40.0)]);
    assert_eq!(verdicts(&summary), ["LateRank [0, 1] -"]);
    assert_shows(&summary, "(n0, GPU 0) seem to hold the job up");
    assert_shows(&summary, "NCCL's communicators are not known");
}

#[test]
fn the_json_has_the_documented_names_for_a_finding_and_a_gpu() {
    let mut text = Vec::new();
    let summary = summary(simulated(&with(&[fault(&[2], &[], 30.0, false)])));
    show::json::write(&mut text, &summary).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&text).unwrap();
    assert_eq!(json["findings"][0]["kind"], "late_rank");
    for (list, names) in [
        (
            "findings",
            "text lost_ns rank rank_index pid range iterations",
        ),
        (
            "gpus",
            "rank_index pid device model span_ns compute_ns nccl_ns overlap_ns copy_ns idle_ns",
        ),
    ] {
        for name in names.split(' ') {
            assert!(json[list][0].get(name).is_some(), "{list}: {name}");
        }
    }
}
