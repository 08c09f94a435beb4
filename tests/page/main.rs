//! Tests the summary's page of 1,024 ranks in headless Chromium. `make page` runs it.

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
    ["chromium", "chromium-browser", "google-chrome"]
        .into_iter()
        .find(is_there)
}

#[test]
fn the_page_opens_on_its_findings_sorts_filters_and_charts_1024_ranks_and_runs_no_name() {
    let Some(chromium) = chromium() else {
        let why = "skipped the test of the page: chromium is not on PATH\n";
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{why}");
        // The test harness hides eprintln.
        return std::io::stderr().write_all(why.as_bytes()).unwrap();
    };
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

    let text = fs::read_to_string(&page).unwrap();
    assert_eq!(
        text.matches("://").count(),
        text.matches("http://www.w3.org/2000/svg").count()
    );
    let checks = format!(
        "<script>const HOSTILE = {};\n{}</script></body>",
        json!(HOSTILE).to_string().replace('<', "\\x3c"),
        include_str!("checks.js")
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
