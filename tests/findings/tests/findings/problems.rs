//! Failed programs, missing data, and the order of the warnings.

use super::*;

#[test]
fn a_failed_program_and_lost_kernels_come_first_and_routine_diagnostics_not_at_all() {
    let directory = step(3, |rank, export| {
        let launch = export.launch(1.0);
        if rank != 2 {
            export.kernel("gemm", [2.0, 9.0], launch);
        }
        export.sql(
            "INSERT INTO DIAGNOSTIC_EVENT VALUES (2, 'Odd.'), (2, 'Not all NVTX events might have \
             been collected.'), (2, 'Unable to collect CPU kernel IP samples.')",
        );
        10.0
    });
    write_manifest(directory.path(), 1, 3, r#"{"signal": 11}"#);
    let summary = summary(&directory);
    let findings = summary
        .findings
        .iter()
        .map(|finding| (finding.kind, finding.rank));
    assert_eq!(
        Vec::from_iter(findings),
        [
            (FindingKind::FailedProgram, Some(1)),
            (FindingKind::MissingData, Some(2))
        ]
    );
    let starts = summary.warnings.iter().map(|warning| &warning.text[..15]);
    assert_eq!(
        Vec::from_iter(starts),
        ["the program was", "1 kernel was la", "nsys says: Odd."]
    );
    assert_shows(&summary, "killed by SIGSEGV");
}

#[test]
fn an_empty_rank_does_not_pull_the_means_down() {
    let summary = summary(step(3, |rank, export| {
        if rank > 0 {
            export.range("work", [0.0, 100.0]);
        }
        if rank > 0 { 200.0 } else { 1.0 }
    }));
    assert_eq!(
        [
            summary.tables[0].rows[0].spread.mean,
            row(&summary, Kind::Nvtx, "work").mean
        ],
        [100e6; 2]
    );
    assert_eq!(summary.slowest.as_ref().unwrap().spread.mean, 200e6);
    assert_shows(&summary, "reports of 3 of 3 ranks");
}

#[test]
fn a_report_of_nsight_compute_is_named_as_such() {
    let directory = tempfile::tempdir().unwrap();
    let report = directory.path().join("kernel.ncu-rep");
    std::fs::write(&report, b"NVR\0\x10\0\0\0").unwrap();
    assert_shows(&summary(&report), "it is a report of Nsight Compute");
    let error = try_summary(directory.path(), &Scope::default())
        .unwrap_err()
        .to_string();
    assert!(error.contains("reports of Nsight Compute"), "{error}");
}

#[test]
fn a_secret_that_a_message_or_the_programs_path_holds_is_masked() {
    let run = step(2, |_, export| {
        export.kernel("gemm", [0.0, 5.0], None);
        export.sql("INSERT INTO DIAGNOSTIC_EVENT VALUES (3, 'Cannot run t.py --token PLANTED')");
        6.0
    });
    let manifest = r#"{"format_version": 1, "job": 1, "step": "0", "rank": 0, "outcome": "no-report",
        "program": "/hf_PLANTEDabcdefgh/p", "warnings": ["nsys refused --env-var=API_KEY=PLANTED."]}"#;
    for name in ["rank0000.json", "rank0002.json"] {
        std::fs::write(run.path().join(name), manifest).unwrap();
    }
    let json = serde_json::json!(summary(run)).to_string();
    assert!(!json.contains("PLANTED"), "{json}");
    for masked in ["--token ***", "API_KEY=***", "'/***/p' ARGUMENTS"] {
        assert!(json.contains(masked), "{masked}: {json}");
    }
}
