//! The screen, the CSV and the page's file. tests/page opens the page itself.

use super::{QUIET, SUMMARY, fill, json, list, profiled, row, shows, summary};
use crate::support::{Terminal, User};
use serde_json::Value;

/// As Python's csv module reads it.
fn records(user: &User, paths: &str) -> Vec<Value> {
    let convert = "import csv, json, sys; json.dump(list(csv.DictReader(sys.stdin, strict=True)), sys.stdout)";
    serde_json::from_str(
        &user
            .sh(&format!("{SUMMARY} --csv {paths} | python3 -c '{convert}'"))
            .exits(0)
            .stdout,
    )
    .unwrap()
}

#[test]
fn a_name_from_a_report_stays_text() {
    let user = User::new();
    user.build_ranges();
    user.sh(&format!(
        r#"srun {QUIET} --nsys-output=out ./ranges 1 $'=1+1,"\e[2J\n</script>\xff\xc2\x9b'"#
    ))
    .exits(0);
    let escaped = "=1+1,\"\\u{1b}[2J\\n</script>";
    let screen = summary(&user, "out --html page.html").exits(0);
    // It is both the name of a range and an argument of the command.
    assert_eq!(screen.stdout.matches(escaped).count(), 2, "{screen}");
    assert!(!screen.stdout.contains('\x1b'));
    assert_eq!(user.read("page.html").matches("</script>").count(), 2);
    let others = user
        .sh("slurm-nsys list && slurm-nsys diff out out --html diff.html && slurm-nsys timeline")
        .exits(0);
    assert!(
        others.stdout.contains(escaped) && !others.to_string().contains(['\x1b', '\u{9b}']),
        "{others}"
    );
    assert_eq!(user.read("diff.html").matches("</script>").count(), 2);
    assert!(records(&user, "out").iter().any(|record| {
        record["name"]
            .as_str()
            .unwrap()
            .starts_with(&format!("'{escaped}"))
    }));
    let raw = summary(&user, "out --json").exits(0);
    assert!(
        raw.stdout.contains(r#"=1+1,\"\u001b[2J\n</script>"#) && raw.stdout.contains(r#"\u009b""#),
        "{raw}"
    );
}

#[test]
fn one_call_writes_the_json_and_the_page() {
    let user = profiled(1);
    fill(&user, "a", "0 100");
    let alone = json(&user, "a.sqlite", 0);
    assert_eq!(json(&user, "a.sqlite --html page.html", 0), alone);
    assert!(user.read("page.html").contains("a.sqlite"));
}

#[test]
fn the_csv_has_every_figure_of_the_json() {
    let user = profiled(1);
    let busy = [fill(&user, "a", "0 2000"), fill(&user, "b", "5 2000")];
    let (all, records) = (json(&user, "?.sqlite", 0), records(&user, "?.sqlite"));
    let find = |table: &Value, name: &Value, rank: &Value| {
        let is_it =
            |own: &&Value| (&own["table"], &own["name"], &own["rank"]) == (table, name, rank);
        records
            .iter()
            .find(is_it)
            .unwrap_or_else(|| panic!("no record of {table} {name} {rank}"))
    };
    let same = |record: &Value, fields: &Value, keys: &[&str]| {
        for key in keys {
            assert_eq!(
                record[key].as_str().unwrap().parse().ok(),
                fields[key].as_f64(),
                "{key}"
            )
        }
    };
    for table in list(&all["tables"]) {
        for row in list(&table["rows"]) {
            same(
                find(&table["id"], &row["name"], &"all".into()),
                row,
                &["count", "total", "bytes", "min", "mean", "max"],
            );
            for cell in list(&row["by_rank"]) {
                let rank = &all["ranks"][cell["rank_index"].as_u64().unwrap() as usize]["label"];
                same(
                    find(&table["id"], &row["name"], rank),
                    cell,
                    &["count", "total", "shortest", "longest", "bytes"],
                );
            }
        }
    }
    assert_eq!(
        row(&all, "cuda_memory", "[CUDA memset]")["bytes"],
        2 * 200 * 4096
    );
    assert_eq!(
        find(&"time".into(), &"gpu_busy".into(), &"b.sqlite".into())["total"],
        busy[1].to_string()
    );
}

#[test]
fn a_gpu_job_fits_one_screen_with_8_ranks_and_with_256() {
    let user = profiled(1);
    fill(&user, "a", "0 1000");
    fill(&user, "b", "5 1000");
    for ranks in [8, 256] {
        user.sh(&format!("mkdir {ranks}; for n in $(seq 2 {ranks}); do ln a.sqlite {ranks}/$n.sqlite; done; ln b.sqlite {ranks}/1.sqlite"))
            .exits(0);
        let screen = summary(&user, &ranks.to_string()).exits(0);
        assert!(
            screen.stdout.lines().count() < 50
                && screen
                    .stdout
                    .lines()
                    .all(|line| line.chars().count() <= 110),
            "{screen}"
        );
        shows(
            &screen,
            &[
                "1.sqlite, GPU 0",
                "ncu --kernel-name",
                "CUDA kernels",
                "Memory copies",
                "CUDA API calls",
                "NVTX ranges",
                "OS calls",
            ],
        );
    }
    let script = format!("stty rows 70 cols 80; {SUMMARY} 8 >/dev/tty; echo done");
    Terminal::open(&user, &script)
        .expect("CUDA kernels, top 10 of")
        .expect("done");
    for form in ["", "--json", "--csv"] {
        let closed = user
            .sh(&format!("set -o pipefail; {SUMMARY} 256 {form} | true"))
            .exits(0);
        assert_eq!(closed.stderr, "");
    }
}

#[test]
fn the_page_replaces_only_a_page() {
    let user = profiled(2);
    let report = user.sh("md5sum out/*").stdout;
    summary(&user, "--html out/*.nsys-rep")
        .exits(1)
        .complains("rank0000.nsys-rep exists and is not a web page");
    user.sh("md5sum out/*").prints(&report);
    summary(&user, "out --html none/page.html")
        .exits(1)
        .complains("its folder does not exist");
    for _ in 0..2 {
        summary(&user, "out --html page.html")
            .exits(0)
            .complains("Wrote page.html");
    }
}
