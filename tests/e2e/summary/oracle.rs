//! The figures are those of `nsys stats`.

use super::{QUIET, fill, json, list, profiled, row, rows};
use crate::support::{Site, User, kernel_allows_samples};
use serde_json::Value;
use std::collections::BTreeMap;

/// Count and total, by name.
type Sums = BTreeMap<String, (i64, i64)>;

fn is_2022(user: &User) -> bool {
    user.sh("nsys --version").exits(0).stdout.contains(" 2022.")
}

/// nsys 2022.4 has other names for its tables.
fn stats(user: &User, [table, earlier]: [&str; 2], database: &str) -> Vec<Value> {
    let table = if is_2022(user) { earlier } else { table };
    let script = format!("nsys stats --quiet --report {table} --format json:mem=B {database}");
    let output = user.sh(&script).exits(0);
    let start = output
        .stdout
        .find("[{")
        .or(output.stdout.find("[\n"))
        .unwrap_or_else(|| panic!("{output}"));
    serde_json::from_str(&output.stdout[start..]).unwrap_or_else(|error| panic!("{error}{output}"))
}

fn field<'a>(row: &'a Value, names: &[&str]) -> Option<&'a Value> {
    names.iter().find_map(|name| row.get(name))
}

/// nsys splits a name's row by kind of range, and in 2022.4 by grid.
fn theirs(rows: &[Value]) -> Sums {
    let mut sums = Sums::new();
    for row in rows {
        let name = field(row, &["Name", "Range", "Operation", "Event"])
            .unwrap()
            .as_str()
            .unwrap();
        let short_names = [
            ("Unified Memory memcpy", "memcpy Unified"),
            ("HtoD", "Host-to-Device"),
            ("DtoH", "Device-to-Host"),
            ("DtoD", "Device-to-Device"),
            ("PtoP", "Peer-to-Peer"),
        ];
        let name = short_names.iter().fold(
            name.trim_start_matches(':').to_owned(),
            |name, (short, long)| name.replace(short, long),
        );
        let sum = sums.entry(name).or_default();
        sum.0 += field(row, &["Instances", "Num Calls", "Count"])
            .map_or(1, |count| count.as_i64().unwrap());
        sum.1 += field(row, &["Total Time (ns)", "Total (B)", "Duration (ns)"])
            .unwrap()
            .as_f64()
            .unwrap() as i64;
    }
    assert!(!sums.is_empty());
    sums
}

fn ours(summary: &Value, table: &str, rank: usize, total: &str) -> Sums {
    let of_rank = |row: &Value| {
        let cell = list(&row["by_rank"])
            .iter()
            .find(|cell| cell["rank_index"] == rank)?;
        Some((
            row["name"].as_str()?.into(),
            (cell["count"].as_i64()?, cell[total].as_i64()?),
        ))
    };
    rows(summary, table).iter().filter_map(of_rank).collect()
}

const NVTX: [&str; 2] = ["nvtx_sum", "nvtxsum"];
const OS: [&str; 2] = ["osrt_sum", "osrtsum"];

fn export(user: &User, rank: usize) -> String {
    user.sh(&format!(
        "nsys export --type=sqlite -o {rank}.sqlite out/rank000{rank}.nsys-rep"
    ))
    .exits(0);
    format!("{rank}.sqlite")
}

#[test]
fn ranges_and_os_calls_of_real_reports() {
    let user = profiled(2);
    let all = json(&user, "out", 0);
    let mut totals = Vec::new();
    for rank in 0..2 {
        let database = export(&user, rank);
        let ranges = theirs(&stats(&user, NVTX, &database));
        assert_eq!(ours(&all, "nvtx", rank, "total"), ranges);
        assert_eq!(
            ours(&all, "os_calls", rank, "total"),
            theirs(&stats(&user, OS, &database))
        );
        totals.push(ranges["compute"].1);
    }
    let (compute, sum) = (row(&all, "nvtx", "compute"), totals.iter().sum::<i64>());
    let expected = [
        4,
        sum,
        *totals.iter().min().unwrap(),
        *totals.iter().max().unwrap(),
    ];
    assert_eq!(
        ["count", "total", "min", "max"].map(|key| compute[key].as_i64().unwrap()),
        expected
    );
    assert_eq!(compute["mean"], sum as f64 / 2.0);
}

#[test]
fn mpi_calls_of_real_reports() {
    let user = User::new();
    user.sh(&format!(
        "mpicc -o waitall waitall.c && srun -N2 --mpi=pmi2 {QUIET} --nsys=mpi --nsys-output=out ./waitall"
    ))
    .exits(0);
    let (all, database) = (json(&user, "out", 0), export(&user, 1));
    assert_eq!(
        ["MPI_Waitall", "MPI_Isend", "MPI_Allreduce"].map(|name| &row(&all, "mpi", name)["count"]),
        [6, 6, 2]
    );
    assert_eq!(
        (rows(&all, "nvtx"), &all["slowest"]["by"]),
        (&[][..], &"outside_mpi".into())
    );

    // The trace has a line for each request of an MPI_Waitall, and the sums of nsys 2024.3 count each line as a call.
    let mut calls = stats(&user, ["mpi_event_trace", NVTX[1]], &database);
    calls.dedup_by(|a, b| a.get("Start (ns)").is_some() && a["Start (ns)"] == b["Start (ns)"]);
    let expected = theirs(&calls)
        .into_iter()
        .map(|(name, sums)| (name.replace("MPI:", ""), sums));
    assert_eq!(ours(&all, "mpi", 1, "total"), expected.collect());
}

#[test]
fn cuda_tables_in_the_real_schema() {
    let user = profiled(1);
    let busy = [
        fill(&user, "a", "0 3000"),
        fill(&user, "b", "5 9000 shuffled"),
    ];
    let all = json(&user, "a.sqlite b.sqlite", 0);
    let tables = [
        ("cuda_kernels", "total", ["cuda_gpu_kern_sum", "gpukernsum"]),
        (
            "cuda_memory",
            "total",
            ["cuda_gpu_mem_time_sum", "gpumemtimesum"],
        ),
        (
            "cuda_memory",
            "bytes",
            ["cuda_gpu_mem_size_sum", "gpumemsizesum"],
        ),
        ("cuda_api", "total", ["cuda_api_sum", "cudaapisum"]),
        ("nvtx", "total", NVTX),
        ("os_calls", "total", OS),
    ];
    for (table, total, names) in tables {
        assert_eq!(
            ours(&all, table, 1, total),
            theirs(&stats(&user, names, "b.sqlite")),
            "{table}"
        );
    }
    assert_eq!([0, 1].map(|rank| &all["ranks"][rank]["gpu_busy_ns"]), busy);
    assert_eq!(all["ranks"][0]["gpu_busy_ns_by_device"]["1"], 300 * 200);
    assert_eq!(
        [&all["slowest"]["label"], &all["slowest"]["by"]],
        ["b.sqlite", "gpu_busy"]
    );
}

mod alone {
    use super::*;

    #[test]
    fn cpu_samples_are_those_in_the_report_and_a_healthy_run_has_no_warning() {
        if !kernel_allows_samples() {
            return;
        }
        let mut site = Site::alone();
        site.write("/nodes/n1/paranoid", "2\n");
        let user = User::at(&site);
        user.build_ranges();
        let run = || {
            user.sh("rm -rf out; srun -w n1 --nsys=nvtx --nsys-output=out ./ranges")
                .exits(0)
        };
        assert!((0..3).any(|_| !run().stderr.contains("nsys hung")));
        let (all, rank) = (json(&user, "out", 0), user.only_rank());
        // The shim has a main too.
        let in_main = rank.count(
        "SAMPLING_CALLCHAINS join StringIds s on s.id = symbol join StringIds m on m.id = module \
         where stackDepth = 0 and s.value = 'main' and m.value like '%/ranges'",
    );
        assert!(in_main > 0);
        assert_eq!(
            (
                &rows(&all, "cpu_functions")[0]["name"],
                &rows(&all, "cpu_functions")[0]["count"]
            ),
            (&"main (ranges)".into(), &in_main.into())
        );
        let verbatim = all["ranks"][0]["warnings"].to_string();
        assert!(
            verbatim.contains("Unable to collect CPU kernel IP"),
            "{verbatim}"
        );
        assert_eq!(all["warnings"], serde_json::json!([]));
    }
}
