//! Gives a timeline to Perfetto's own protobuf classes and to its engine. `make perfetto` runs it.

use serde_json::{Value, json};
use slurm_nsys_findings_tests::{Export, Fault, Job};
use std::path::Path;
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// Perfetto counts skipped packets and unknown names as mere information.
const ERRORS: &str = "select name from stats where value > 0 \
                      and (severity != 'info' or name glob '*error*' or name glob '*skipped*')";
const SUMS: &str = "select category, name, count(*), sum(dur) from slice \
                    where category not in ('finding', 'note') group by 1, 2 order by 1, 2";

fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

fn slurm_nsys(directory: &Path, arguments: &[&str]) -> Vec<u8> {
    output_of(
        Command::new(env!("CARGO_BIN_EXE_slurm-nsys"))
            .args(arguments)
            .current_dir(directory),
    )
}

/// Draws the run, checks its sums against the summary's, and returns the rows of further queries.
fn check(directory: &Path, run: &str, queries: &[&str]) -> Vec<Value> {
    let work = tempfile::tempdir().unwrap();
    let trace = work.path().join("run.pftrace");
    slurm_nsys(directory, &["timeline", run, "-o", trace.to_str().unwrap()]);
    let mut python = Command::new(format!("{ROOT}/target/perfetto/bin/python"));
    python
        .arg(format!("{ROOT}/tests/perfetto/query.py"))
        .arg(trace);
    let answer: Value =
        serde_json::from_slice(&output_of(python.args([ERRORS, SUMS]).args(queries))).unwrap();
    let [errors, Value::Array(sums), others @ ..] = &answer["results"].as_array().unwrap()[..]
    else {
        panic!("{answer}");
    };
    assert_eq!(errors, &json!([]), "{run}");
    assert_eq!(
        answer["begins"].as_u64(),
        sums.iter().map(|row| row[2].as_u64()).sum(),
        "{run}"
    );

    let summary: Value =
        serde_json::from_slice(&slurm_nsys(directory, &["summary", run, "--json"])).unwrap();
    let mut expected = Vec::new();
    for table in summary["tables"].as_array().unwrap() {
        if table["unit"] == "ns" && table["id"] != "os_calls" {
            let rows = table["rows"].as_array().unwrap().iter();
            expected.extend(
                rows.map(|row| json!([table["id"], row["name"], row["count"], row["total"]])),
            );
        }
    }
    expected.sort_by_key(|row| [0, 1].map(|column| row[column].as_str().map(String::from)));
    // As in `nsys stats`, those tables have no graphs.
    let is_listed = |row: &&Value| !row[1].as_str().unwrap().starts_with("[CUDA graph");
    assert_eq!(
        Vec::from_iter(sums.iter().filter(is_listed).cloned()),
        expected,
        "{run}"
    );
    others.into()
}

/// Writes a rank whose events overlap, touch, nest deeply and take no time.
fn write_awkward_rank(path: &Path) {
    let (mut export, mut random) = (Export::open(path), fastrand::Rng::with_seed(1));
    for number in 0..2000 {
        let start = f64::from(random.u32(..500));
        let times = [start, start + f64::from(random.u32(..6))];
        export.range(&format!("\"<é{}x", number % 7), times);
        export.kernel(&format!("k{}", number % 5), times, None);
    }
    for depth in 0..300 {
        export.range(
            &format!("level {depth}x"),
            [600.0 + f64::from(depth), 1300.0 - f64::from(depth)],
        );
    }
    export.copy(4096, [-3.0, 1.0]);
    export.collective("MPI_Bcast", [1.0, 2.0]);
    export.metric("SMs Active", [0, 50, 100]);
    export.finish(1400.0);
}

#[test]
fn perfetto_reads_the_counts_and_totals_of_the_summary_on_the_right_tracks() {
    let run = tempfile::tempdir().unwrap();
    let fault = Fault {
        workers: vec![2],
        iterations: Vec::new(),
        ms: 30.0,
        is_on_host: true,
    };
    Job {
        faults: vec![fault],
        ..Job::default()
    }
    .write(run.path(), None);
    write_awkward_rank(&run.path().join("awkward.sqlite"));
    let paths = "with recursive path(id, name) as (select id, name from track where parent_id is null \
                 union all select t.id, p.name || '/' || t.name from track t join path p on t.parent_id = p.id) \
                 select distinct p.name from slice join path p on p.id = track_id where p.name glob '*rank2*' order by 1";
    let counters =
        "select name, value from counter join counter_track t on t.id = track_id order by ts";
    let bytes =
        "select extract_arg(arg_set_id, 'debug.bytes') from slice where category = 'cuda_memory'";
    let tracks = ["Findings", "GPU 2/stream 7", "main thread"]
        .map(|own| [format!("node of rank2.sqlite/rank2.sqlite/{own}")]);
    assert_eq!(
        check(run.path(), ".", &[paths, counters, bytes]),
        [
            json!(tracks),
            json!([0.0, 50.0, 100.0].map(|value| ("SMs Active", value))),
            json!([[4096]])
        ]
    );
}

#[test]
#[ignore = "needs a folder of real reports in REPORTS"]
fn the_same_holds_for_real_reports() {
    let directory = std::env::var("REPORTS").unwrap();
    let names = Path::new(&directory)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let reports = Vec::from_iter(
        names.filter(|name| name.ends_with(".sqlite") || name.ends_with(".nsys-rep")),
    );
    assert!(!reports.is_empty());
    for report in reports {
        check(directory.as_ref(), &report, &[]);
    }
}
