//! Tests the pages of a summary and of a comparison in headless Chromium. `make page` runs it.

use serde_json::json;
use slurm_nsys_findings_tests::Export;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

const HOSTILE: &str = "</script><img src=x onerror=\"document.title='ran'\"><!--&amp;";
const SLOW_RANK: i64 = 700;

/// Writes a rank's manifest and export: 20 iterations, each with a kernel of its own and a
/// collective.
fn write_rank(directory: &Path, rank: i64) {
    let has_report = !(300..310).contains(&rank);
    let manifest = json!({
        "format_version": 1, "job": 123, "step": "0", "rank": rank, "tasks": 1024,
        "node": format!("gpu{:03}", rank / 8),
        "outcome": if has_report { "report" } else { "no-report" },
        "warnings": Vec::from_iter((rank == 3).then_some(HOSTILE)),
    });
    fs::write(
        directory.join(format!("rank{rank:04}.json")),
        manifest.to_string(),
    )
    .unwrap();
    if !has_report {
        return;
    }
    let mut export = Export::open(&directory.join(format!("rank{rank:04}.sqlite")));
    let mut start = 0.0;
    for size in 1..=20 {
        let (usual, stall) = (f64::from(size), if size == 8 { 200.0 } else { 0.0 });
        let name = if size == 19 {
            HOSTILE.into()
        } else {
            format!("void stencil<double, {size}>(Grid<double>)")
        };
        let (loaded, end) = (
            start + 1.0 + if rank == SLOW_RANK { stall } else { 0.0 },
            start + 22.0 + stall,
        );
        export.range("step", [start, end]);
        export.range(HOSTILE, [start, loaded]);
        export.kernel(&name, [loaded, loaded + usual], None);
        export.kernel("ncclKernel_AllReduce", [loaded + usual, end], None);
        start = end;
    }
    export.finish(900.0);
}

fn chromium() -> Option<&'static str> {
    let is_there = |name: &&str| {
        Command::new(name)
            .arg("--version")
            .output()
            .is_ok_and(|run| run.status.success())
    };
    let found = ["chromium", "chromium-browser", "google-chrome"]
        .into_iter()
        .find(is_there);
    if found.is_none() {
        let why = "skipped a test of a page: chromium is not on PATH\n";
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{why}");
        // The test harness hides eprintln.
        std::io::stderr().write_all(why.as_bytes()).unwrap();
    }
    found
}

#[test]
fn the_page_opens_on_its_findings_sorts_filters_and_charts_1024_ranks_and_runs_no_name() {
    let Some(chromium) = chromium() else { return };
    let work = tempfile::tempdir().unwrap();
    let (directory, page) = (
        work.path().join("nsys-123.0"),
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("summary.html"),
    );
    fs::create_dir(&directory).unwrap();
    for rank in 0..1024 {
        write_rank(&directory, rank);
    }
    let mut summary = Command::new(env!("CARGO_BIN_EXE_slurm-nsys"));
    let run = summary
        .args(["summary", "nsys-123.0", "--html"])
        .arg(&page)
        .current_dir(&work)
        .output()
        .unwrap();
    assert_eq!(run.status.code(), Some(1), "{run:?}");

    check(chromium, &page, include_str!("checks.js"));
}

#[test]
fn the_page_of_a_comparison_opens_on_its_verdict_and_runs_no_name() {
    let Some(chromium) = chromium() else { return };
    let work = tempfile::tempdir().unwrap();
    for (name, length) in [("before", 30.0), ("after", 10.0)] {
        let mut export = Export::open(&work.path().join(format!("{name}.sqlite")));
        for start in (0..9).map(|iteration| f64::from(iteration) * (length + 10.0)) {
            export.range("step", [start, start + length + 10.0]);
            export.range(HOSTILE, [start, start + length]);
        }
        export.finish(400.0);
    }
    let mut diff = Command::new(env!("CARGO_BIN_EXE_slurm-nsys"));
    diff.args([
        "diff",
        "before.sqlite",
        "after.sqlite",
        "--html",
        "diff.html",
    ]);
    let run = diff.current_dir(&work).output().unwrap();
    assert_eq!(run.status.code(), Some(0), "{run:?}");
    check(
        chromium,
        &work.path().join("diff.html"),
        include_str!("diff_checks.js"),
    );
}

/// Opens the page at two widths, with a script that gives the verdict.
fn check(chromium: &str, page: &Path, script: &str) {
    let work = tempfile::tempdir().unwrap();
    let text = fs::read_to_string(page).unwrap();
    assert_eq!(
        text.matches("://").count(),
        text.matches("http://www.w3.org/2000/svg").count()
    );
    let checks = format!(
        "<script>const HOSTILE = {};\n{}</script></body>",
        json!(HOSTILE).to_string().replace('<', "\\x3c"),
        script
    );
    let checked = work.path().join("checked.html");
    fs::write(&checked, text.replace("</body>", &checks)).unwrap();
    for width in [1300, 600] {
        let mut browser = Command::new("timeout");
        browser.args([
            "-k",
            "5",
            "120",
            chromium,
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
        ]);
        browser.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--dump-dom",
        ]);
        browser.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        browser
            .arg(format!("--user-data-dir={}/profile", work.path().display()))
            .arg(format!("--window-size={width},900"));
        let run = browser.arg(&checked).output().unwrap();
        let dom = String::from_utf8_lossy(&run.stdout);
        let verdict = dom
            .split_once("<pre id=\"verdict\">")
            .and_then(|(_, rest)| rest.split_once("</pre>"));
        assert_eq!(
            verdict.map(|(text, _)| text),
            Some("passed"),
            "at {width} px: {}",
            String::from_utf8_lossy(&run.stderr)
        );
    }
}
