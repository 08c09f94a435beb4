//! Compares simulated runs.

use super::*;
use slurm_nsys_analysis::diff::{Diff, Measure, Statistic, Verdict, compare, saved};
use slurm_nsys_analysis::digest::model::PartKind;
use slurm_nsys_findings_tests::{Fault, Ranges};

fn diff(before: &Job, after: &Job) -> Diff {
    compare(&summary(simulated(before)), &summary(simulated(after))).unwrap()
}

fn with_fault(job: Job, workers: &[usize], iterations: &[usize], ms: f64, is_on_host: bool) -> Job {
    let fault = Fault {
        workers: workers.into(),
        iterations: iterations.into(),
        ms,
        is_on_host,
    };
    Job {
        faults: vec![fault],
        ..job
    }
}

/// Words each part whose change is no noise and at least 5 ms, in short.
fn causes(diff: &Diff) -> Vec<String> {
    let clear = diff
        .parts
        .iter()
        .filter(|part| part.leading().verdict != Verdict::Noise);
    let large = clear.filter(|part| part.leading().change_ns.abs() >= 5e6);
    let mut texts = Vec::from_iter(large.map(|part| {
        format!(
            "{:?} {} {:+.0}0",
            part.kind,
            part.name,
            part.leading().change_ns / 1e7
        )
    }));
    texts.sort();
    texts
}

#[test]
fn a_mended_straggler_shows_whatever_the_lengths_and_sizes_of_the_runs() {
    let before = with_fault(
        Job {
            workers: 16,
            ..Job::default()
        },
        &[2],
        &[],
        30.0,
        true,
    );
    let diff = diff(
        &before,
        &Job {
            seed: 2,
            workers: 3,
            iterations: 70,
            ..Job::default()
        },
    );
    assert_eq!(
        (diff.measure, diff.statistic, diff.change.verdict),
        (Measure::Iteration, Statistic::Median, Verdict::Faster)
    );
    assert!(
        (diff.change.change_ns + 30e6).abs() < 2e6,
        "{:?}",
        diff.change
    );
    assert_eq!(
        causes(&diff),
        ["Idle  -30", "Range data -30", "Waiting  -30"]
    );
    // Only the straggler's GPU was idle. Those of the other 15 were waiting.
    let idle = diff
        .parts
        .iter()
        .find(|part| part.kind == PartKind::Idle)
        .unwrap();
    assert!(
        (idle.average.change_ns + 30e6 / 16.0).abs() < 1e5,
        "{idle:?}"
    );
    let data = diff.parts.iter().find(|part| part.name == "data").unwrap();
    assert_eq!(data.worker.as_deref(), Some("rank2.sqlite"));
    assert_eq!(
        (diff.findings_went[0].kind, diff.findings_came.len()),
        (FindingKind::LateRank, 0)
    );
    assert!(!diff.regresses_by_more_than(0.0));
}

#[test]
fn a_slower_kernel_is_a_regression_of_its_size_even_beside_a_checkpoint() {
    let job = Job {
        runs_ahead: true,
        ..Job::default()
    };
    let mut after = with_fault(
        Job {
            seed: 2,
            ..job.clone()
        },
        &[0, 1, 2, 3],
        &[],
        10.0,
        false,
    );
    after.faults.push(Fault {
        workers: vec![0],
        iterations: vec![9],
        ms: 5000.0,
        is_on_host: true,
    });
    let diff = diff(&job, &after);
    assert_eq!(
        causes(&diff),
        ["Kernel void gemm<float>(float *) +10", "Range forward +10"]
    );
    assert!(
        diff.regresses_by_more_than(10.0) && !diff.regresses_by_more_than(14.0),
        "{:?}",
        diff.change
    );
}

#[test]
fn stalls_that_recur_show_in_the_mean() {
    let job = Job {
        iterations: 200,
        ..Job::default()
    };
    let stalls = Vec::from_iter((4..200).step_by(5));
    let diff = diff(&job, &with_fault(job.clone(), &[1], &stalls, 100.0, true));
    assert_eq!(
        (diff.statistic, diff.change.verdict),
        (Statistic::Mean, Verdict::Slower)
    );
    assert_eq!(
        causes(&diff),
        ["Idle  +20", "Range data +20", "Waiting  +10"]
    );
}

#[test]
fn a_long_warm_up_is_no_change() {
    let slow_start = with_fault(
        Job {
            seed: 2,
            iterations: 8,
            ..Job::default()
        },
        &[0, 1, 2, 3],
        &[0, 1],
        900.0,
        false,
    );
    let diff = diff(&Job::default(), &slow_start);
    assert_eq!(
        (diff.change.verdict, diff.after.iterations, causes(&diff)),
        (Verdict::Noise, Some(6), vec![])
    );
}

#[test]
fn two_runs_of_one_job_get_no_verdict_and_a_fifth_more_work_gets_one() {
    for seed in 0..25 {
        let job = Job {
            ranges: Ranges::Plain,
            ..Job::random(seed, false)
        };
        let again = Job {
            seed: seed + 1000,
            ..job.clone()
        };
        assert_eq!(diff(&job, &again).change.verdict, Verdict::Noise, "{job:?}");
        let slower = Job {
            pass_ms: job.pass_ms * 1.2,
            ..again
        };
        assert_eq!(
            diff(&job, &slower).change.verdict,
            Verdict::Slower,
            "{job:?}"
        );
    }
}

#[test]
fn without_iterations_on_one_side_the_spans_are_compared() {
    let diff = diff(
        &Job::default(),
        &Job {
            ranges: Ranges::None,
            iterations: 30,
            ..Job::default()
        },
    );
    assert_eq!(
        (diff.measure, diff.change.verdict),
        (Measure::Span, Verdict::Slower)
    );
    assert!(
        (diff.change.percent.unwrap() - 50.0).abs() < 2.0,
        "{:?}",
        diff.change
    );
    assert!(
        diff.parts
            .iter()
            .take(3)
            .any(|part| part.kind == PartKind::Kernel)
    );
    let notes = diff.notes.join(" ");
    assert!(
        notes.contains("Only the earlier run has iterations")
            && notes.contains("60 kernels before and 90 after"),
        "{notes}"
    );
}

fn load(text: impl AsRef<[u8]>) -> anyhow::Result<Summary> {
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(&file, text).unwrap();
    assert!(saved::is_saved_summary(file.path()));
    saved::load(file.path())
}

#[test]
fn a_saved_summary_compares_as_its_run_does() {
    let before = summary(simulated(&with_fault(
        Job::default(),
        &[2],
        &[],
        30.0,
        true,
    )));
    let after = summary(simulated(&Job::default()));
    let saved = load(format!("\u{feff}{:#}\r\n", serde_json::json!(before))).unwrap();
    let [direct, loaded] = [&before, &saved].map(|own| {
        let diff = compare(own, &after).unwrap();
        serde_json::json!([diff.change, diff.parts, diff.findings_went])
    });
    assert_eq!(direct, loaded);
}

#[test]
fn a_summary_of_the_first_release_compares_by_its_captured_time() {
    let old = r#"{"format_version": 1, "title": "x", "absent": [], "warnings": [], "slowest": null,
        "ranks": [{"label": "0", "job": 1, "step": "0", "rank": 0, "node": "n1", "state": "report",
            "reason": null, "files": [], "counted": true, "elapsed_ns": 1000000000, "gpu_busy_ns": null,
            "gpu_busy_ns_by_device": {}, "mpi_ns": null, "warnings": []}],
        "tables": [{"id": "cuda_kernels", "title": "CUDA kernels", "unit": "ns", "rows": [{
            "name": "gradient", "count": 1, "total": 5, "bytes": 0, "shortest": 5, "longest": 5,
            "min": 5, "mean": 5.0, "max": 5, "max_rank_index": 0, "by_rank": [{"rank_index": 0,
            "count": 1, "total": 5, "bytes": 0, "shortest": 5, "longest": 5}]}]}]}"#;
    let diff = compare(&load(old).unwrap(), &summary(simulated(&Job::default()))).unwrap();
    assert_eq!(
        (diff.measure, diff.change.before_ns),
        (Measure::Capture, 1e9)
    );
    assert_eq!(
        diff.parts
            .iter()
            .find(|part| part.name == "gradient")
            .unwrap()
            .average
            .before_ns,
        5.0
    );
}

#[test]
fn other_json_gets_its_cause_and_a_fix() {
    for text in [
        "",
        "{}",
        r#"{"format_version": 1, "runs": []}"#,
        r#"{"format_version": 1, "tables": ["#,
    ] {
        let error = load(text).unwrap_err().to_string();
        assert!(
            error.contains("is no whole summary in UTF-8. Save one with"),
            "{error}"
        );
    }
    let later = load(r#"{"format_version": 2, "tables": 7}"#)
        .unwrap_err()
        .to_string();
    assert!(later.ends_with("takes a later slurm-nsys."), "{later}");
    let empty = load(r#"{"format_version": 1, "tables": []}"#).unwrap();
    assert!(
        compare(&empty, &empty)
            .unwrap_err()
            .to_string()
            .contains("has no figures to compare")
    );
}

#[test]
fn a_kernel_that_drops_off_the_list_of_the_largest_is_no_change() {
    let run = |first: usize| {
        summary(step(1, |_, export| {
            for (iteration, number) in
                (0..5).flat_map(|iteration| (0..130).map(move |number| (iteration, number)))
            {
                let start = (iteration * 130 + number) as f64;
                export.kernel(
                    &format!("k{}", (first + number) % 130),
                    [start, start + 0.5 + number as f64 * 1e-5],
                    None,
                );
                if number == 0 {
                    export.range("step", [start, start + 130.0]);
                }
            }
            700.0
        }))
    };
    let diff = compare(&run(0), &run(60)).unwrap();
    assert!(
        diff.parts.len() > 50
            && diff
                .parts
                .iter()
                .all(|part| part.average.change_ns.abs() < 1e4),
        "{:?}",
        diff.parts[0]
    );
}
