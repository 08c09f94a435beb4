//! Checks the summary on real GPU exports, which are too large and not ours to keep here.

use super::*;

/// Returns the length of the union of the kernels that an SQL condition selects.
fn union(export: &rusqlite::Connection, condition: &str) -> i64 {
    let query = format!(
        "SELECT start, end FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds s ON s.id = shortName \
         WHERE {condition} ORDER BY start"
    );
    let mut query = export.prepare(&query).unwrap();
    let spans = query
        .query_map([], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?)))
        .unwrap()
        .flatten();
    spans
        .fold((0, 0), |(sum, until), (start, end)| {
            (sum + (end - start.max(until)).max(0), end.max(until))
        })
        .0
}

#[test]
#[ignore = "needs REPORTS, a directory of SQLite exports from GPUs"]
fn each_gpus_time_adds_up_and_equals_a_separate_merge() {
    let files = std::fs::read_dir(std::env::var("REPORTS").unwrap())
        .unwrap()
        .flatten()
        .map(|entry| entry.path());
    let mut gpus = 0;
    for path in files.filter(|path| path.extension().is_some_and(|ending| ending == "sqlite")) {
        let (summary, export) = (
            summary(&path),
            rusqlite::Connection::open_with_flags(
                &path,
                rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY,
            )
            .unwrap(),
        );
        let has_graphs = summary
            .warnings
            .iter()
            .any(|warning| warning.text.contains("CUDA graph"));
        for gpu in &summary.gpus {
            let time = &gpu.time;
            println!(
                "{}: GPU {}: compute {} ns, NCCL {} ns",
                path.display(),
                time.device,
                time.compute_ns,
                time.nccl_ns
            );
            assert_eq!(
                time.compute_ns + time.nccl_ns - time.overlap_ns + time.copy_ns + time.idle_ns,
                time.span_ns
            );
            // The span leaves out the start-up of a loop, and this merge knows no graphs.
            if summary.iterations.is_empty() && !has_graphs {
                let own = format!(
                    "deviceId = {} AND globalPid >> 24 & 16777215 = {}",
                    time.device,
                    gpu.pid.unwrap()
                );
                let expected = ["NOT LIKE", "LIKE"]
                    .map(|test| union(&export, &format!("{own} AND s.value {test} 'nccl%'")));
                assert_eq!([time.compute_ns, time.nccl_ns], expected);
            }
            gpus += 1;
        }
    }
    assert!(gpus > 0);
}
