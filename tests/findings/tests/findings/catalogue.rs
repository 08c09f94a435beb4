//! Finds runs by their jobs, and never pools two of them in silence.

use super::*;
use serde_json::{Value, json};
use slurm_nsys_analysis::catalogue::{self, Chooser, Detail};
use std::cell::RefCell;
use std::fs;

/// Writes a manifest, whose fields are those of the first release unless `fields` has more.
fn write(top: &TempDir, file: &str, job: u32, step: &str, fields: Value) {
    let mut manifest = json!({
        "format_version": 1, "job": job, "step": step, "rank": 0, "tasks": 1, "node": "n1",
        "program": "/bin/app", "outcome": "report", "exit": {"code": 0},
    });
    manifest
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().cloned().unwrap_or_default());
    let path = top.path().join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, manifest.to_string()).unwrap();
}

/// Makes an array's three tasks, two steps that share a directory, and a requeued job.
fn tree() -> TempDir {
    let top = tempfile::tempdir().unwrap();
    for (job, task) in [(10, 1), (11, 2), (9, 3)] {
        let fields = json!({"array_job": 9, "array_task": task, "started": 100 + task});
        write(
            &top,
            &format!("sweep/nsys-{job}.0/rank0000.json"),
            job,
            "0",
            fields,
        );
    }
    write(&top, "out/rank0000.json", 20, "0", json!({"started": 200}));
    write(
        &top,
        "out/rank0000-20.1.json",
        20,
        "1",
        json!({"started": 200}),
    );
    write(
        &top,
        "nsys-5.0/rank0000.json",
        5,
        "0",
        json!({"started": 50}),
    );
    write(
        &top,
        "nsys-5.0/rank0000-5.0.json",
        5,
        "0",
        json!({"started": 60, "restart": 1}),
    );
    write(
        &top,
        ".hidden/rank0000.json",
        99,
        "0",
        json!({"started": 999}),
    );
    std::os::unix::fs::symlink(top.path(), top.path().join("sweep/circle")).unwrap();
    fs::write(top.path().join("sweep/metrics.sqlite"), "not an export").unwrap();
    top
}

/// Returns the step whose manifest an argument leads to, and what the user is told.
fn chosen(top: &TempDir, arguments: &[&str]) -> anyhow::Result<(String, String)> {
    let said = RefCell::new(String::new());
    let say = |line: &str| said.borrow_mut().push_str(line);
    let choices = Chooser::new(top.path(), &say).resolve_all(arguments)?;
    let runs = input::find_chosen(&choices)?.runs();
    Ok((
        Vec::from_iter(runs.iter().map(|run| run.step_name())).join(" "),
        said.take(),
    ))
}

#[test]
fn a_job_a_step_an_arrays_task_and_a_parent_each_lead_to_one_run() {
    let top = tree();
    let parent = top.path().join("sweep");
    fs::remove_file(parent.join("circle")).unwrap();
    let cases = [
        ("9_2", "11.0"),
        ("9_1.0", "10.0"),
        ("11", "11.0"),
        ("9.0", "9.0"),
        ("20", "20.1"),
        ("20.0", "20.0"),
        ("5.0", "5.0r1"),
        ("5.0r0", "5.0"),
        (parent.to_str().unwrap(), "9.0"),
    ];
    for (argument, step) in cases {
        let (own, said) = chosen(&top, &[argument]).unwrap();
        assert_eq!(own, step, "{argument}");
        assert!(said.starts_with("chose "), "{argument}: {said}");
    }
    let (step, said) = chosen(&top, &[]).unwrap();
    assert!(
        step == "20.1" && said.contains("the newest of 7 runs here. Job 20.1"),
        "{said}"
    );
    assert!(
        chosen(&top, &["9"])
            .unwrap()
            .1
            .contains("the newest of 3 runs of job 9")
    );
    Export::open(&parent.join("stray.sqlite")).finish(1.0);
    assert_eq!(chosen(&top, &[]).unwrap().0, "20.1");
    assert!(
        chosen(&top, &[parent.to_str().unwrap()])
            .unwrap()
            .1
            .contains("shows the runs below it")
    );
    for missing in ["9_4", "99", "20.batch"] {
        let error = chosen(&top, &[missing]).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("there is no run of job {missing} ")),
            "{error}"
        );
    }
}

#[test]
fn a_folder_that_is_named_is_taken_whole_and_the_summary_says_that_it_pools_runs() {
    let top = tree();
    let out = top.path().join("out");
    assert_eq!(
        chosen(&top, &[out.to_str().unwrap()]).unwrap(),
        ("20.0 20.1".into(), String::new())
    );
    for name in ["rank0000.sqlite", "rank0000-20.1.sqlite"] {
        let mut export = Export::open(&out.join(name));
        export.range("work", [0.0, 5.0]);
        export.finish(9.0);
    }
    assert_shows(&summary(out), "These reports are of 2 different runs");
}

#[test]
fn the_list_has_each_run_once_with_the_newest_first() {
    let top = tree();
    let fields = json!({
        "rank": 1, "tasks": 4, "started": 300, "job_name": "a\u{1b}b", "exit": {"signal": 11},
        "command": ["/usr/bin/python", "t.py", "--token=abc", "two words"], "files": ["big"],
    });
    write(&top, "new/rank0001.json", 30, "0", fields);
    write(
        &top,
        "new/rank0002.json",
        30,
        "0",
        json!({"rank": 2, "outcome": "no-report"}),
    );
    fs::write(top.path().join("new/big"), vec![0; 2_000_000]).unwrap();
    // This one has no start, and goes by the time of its file.
    write(&top, "old/rank0000.json", 1, "0", Value::Null);

    let (found, mut text) = (catalogue::below(top.path(), Detail::All), Vec::new());
    show::list::write(&mut text, &found, None).unwrap();
    let text = String::from_utf8(text).unwrap();
    let lines = Vec::from_iter(
        text.lines()
            .map(|line| Vec::from_iter(line.split_whitespace()).join(" ")),
    );
    let jobs = Vec::from_iter(lines.iter().filter_map(|line| line.split(' ').next()));
    assert_eq!(
        jobs,
        [
            "JOB", "1.0", "30.0", "20.1", "20.0", "9_3.0", "9_2.0", "9_1.0", "5.0r1", "5.0"
        ]
    );
    assert!(lines[1].ends_with("/old app"), "{text}");
    for part in [
        "a\\u{1b}b",
        "2/4 1 failed, 1 no-report 2.00 MB",
        "/new python t.py --token=*** 'two words'",
    ] {
        assert!(lines[2].contains(part), "{part}: {text}");
    }
}
