//! Which ranks have a report, and why the others have none.

use super::{QUIET, json, list, profiled, row, shows, states, summary};
use crate::support::{POLICY, Site, User};

#[test]
fn ranks_that_were_left_out_are_told_from_those_that_were_lost() {
    let user = User::new();
    user.build_ranges();
    user.sh(&format!(
        "srun -N2 -n6 {QUIET} --nsys-ranks=1-3 --nsys-output=out ./ranges 1"
    ))
    .exits(0);
    let screen = summary(&user, "out").exits(0);
    shows(
        &screen,
        &[
            "reports of 3 of 6 ranks (1-3)",
            "Not profiled, ranks 0,4-5: not selected by --nsys-ranks=1-3.",
        ],
    );

    user.sh("rm out/rank0003.* out/rank0002.nsys-rep").exits(0);
    let lost = [
        "No report, rank 3: no manifest here.",
        "No report, rank 2: rank0002.nsys-rep is no longer in its folder.",
    ];
    shows(&summary(&user, "out").exits(1), &lost);
    assert_eq!(row(&json(&user, "out", 1), "nvtx", "compute")["count"], 1);
}

#[test]
fn a_step_with_the_variables_of_a_larger_job_lacks_no_rank() {
    let user = User::new();
    user.sh(&format!(
        "salloc -Q -n4 srun --preserve-env -n2 {QUIET} --nsys-output=out true"
    ))
    .exits(0);
    shows(
        &summary(&user, "out").exits(0),
        &["reports of 2 of 2 ranks"],
    );
}

#[test]
fn the_manifests_reason_is_given_once_for_all_ranks() {
    let user = User::new();
    user.sh(&format!(
        "srun -N2 {QUIET} --nsys-capture=nvtx:never --nsys-output=shut true"
    ))
    .exits(0);
    user.sh(&format!(
        "srun -N2 {QUIET} --nsys-use=/none/nsys --nsys-output=plain true"
    ))
    .exits(0);
    shows(
        &summary(&user, "shut").exits(1),
        &[
            "reports of 0 of 2",
            "No report, ranks 0-1: the window never",
            "'never'",
        ],
    );
    shows(
        &summary(&user, "plain").exits(1),
        &[
            "No report, ranks 0-1:",
            "/none/nsys is not an executable file",
        ],
    );
}

#[test]
fn an_empty_trace_is_called_empty_with_its_cause_and_warnings_come_once() {
    let user = User::new();
    user.sh(
        "srun -N2 --nsys=nvtx --nsys-output=idle true; srun --nsys=nvtx --nsys-output=failed false",
    )
    .exits(1);
    let expected = [
        "Empty trace, ranks 0-1: only nvtx was traced",
        "Warning, ranks 0-1: no NVTX range was recorded.",
    ];
    shows(&summary(&user, "idle").exits(0), &expected);
    shows(
        &summary(&user, "failed").exits(0),
        &["Empty trace, rank 0: the program exited with status 1"],
    );
    let words = list(&json(&user, "idle", 0)["ranks"][1]["warnings"]).to_vec();
    assert!(
        words.iter().any(|text| text
            .as_str()
            .unwrap()
            .starts_with("No NVTX events collected")),
        "{words:?}"
    );
}

#[test]
fn the_windows_of_a_rank_add_up_and_steps_in_one_folder_stay_apart() {
    let user = User::new();
    user.build_ranges();
    let srun = format!("srun {QUIET} --nsys-output=out ./ranges");
    user.sh(&format!("salloc -Q sh -c '{srun} 1; {srun} 3'"))
        .exits(0);
    // A window's file is like any other report, and a copy under another name is not a window.
    user.sh("cd out; cp rank0000.nsys-rep rank0000.2.nsys-rep; cp rank0000.nsys-rep rank0000.old.nsys-rep").exits(0);
    let all = json(&user, "out", 0);
    let job = &all["ranks"][0]["job"];
    let labels: Vec<_> = list(&all["ranks"])
        .iter()
        .map(|rank| rank["label"].as_str().unwrap())
        .collect();
    assert_eq!(
        labels,
        [
            &format!("{job}.0/0"),
            &format!("{job}.1/0"),
            "rank0000.old.nsys-rep"
        ]
    );
    let counts: Vec<_> = list(&row(&all, "nvtx", "compute")["by_rank"])
        .iter()
        .map(|cell| &cell["count"])
        .collect();
    assert_eq!(counts, [2, 3, 1]);
}

#[test]
fn no_way_of_naming_a_report_counts_it_twice() {
    let user = profiled(2);
    user.sh("cd out; nsys export --type=sqlite rank0000.nsys-rep; cp rank0000.sqlite rank0000.nsys-rep.sqlite; cp rank0001.nsys-rep rank0001.qdrep; echo x | tee rank0001.log page.html; ln -s out ../link").exits(0);
    for paths in [
        "out",
        "out/*",
        "out/*.json",
        "out/*.nsys-rep",
        "out link/ ./out/rank0001.nsys-rep",
    ] {
        let all = json(&user, paths, 0);
        assert_eq!(
            (states(&all), &row(&all, "nvtx", "wait")["count"]),
            (vec!["report"; 2], &4.into()),
            "{paths}"
        );
    }
    assert_eq!(
        json(&user, "out/rank0001.nsys-rep", 0)["ranks"][0]["rank"],
        1
    );
}

#[test]
fn a_manifest_opens_without_its_later_fields_or_resaved_and_a_bad_one_costs_no_figures() {
    let user = profiled(3);
    let mut manifest = user.ranks().remove(0).manifest;
    for key in ["tasks", "selected", "max_ranks"] {
        manifest.as_object_mut().unwrap().remove(key).unwrap();
    }
    user.write(
        "out/rank0000.json",
        format!("\u{feff}{manifest:#}\n").replace('\n', "\r\n"),
    );
    assert_eq!(states(&json(&user, "out", 0)), ["report"; 3]);

    user.write("out/rank0001.json", "{\"format_version\": 2}");
    user.write("out/rank0002.json", "{\"format_ver");
    let screen = summary(&user, "out").exits(1);
    shows(
        &screen,
        &[
            "reports of 3 of 3 ranks",
            "format version 2, which takes a later",
            "manifest out/rank0002.json",
        ],
    );
    assert_eq!(row(&json(&user, "out", 1), "nvtx", "wait")["count"], 6);
}

#[test]
fn a_node_without_a_gpu_gets_a_warning_only_if_cuda_was_asked_for() {
    let user = User::new();
    user.build_ranges();
    user.sh("srun --nsys-sample=none --nsys-output=default ./ranges 1; srun --nsys=cuda --nsys-sample=none --nsys-output=cuda ./ranges 1").exits(0);
    assert_eq!(list(&json(&user, "default", 0)["warnings"]).len(), 0);
    shows(
        &summary(&user, "cuda"),
        &["Warning, rank 0: not tracing cuda"],
    );
}

#[test]
fn healthy_windows_have_no_warning_and_a_missing_one_comes_first() {
    let user = User::new();
    user.build_ranges();
    user.sh(&format!(
        "srun {QUIET} --nsys-capture=nvtx:compute --nsys-output=out ./ranges 3"
    ))
    .exits(0);
    let all = json(&user, "out", 0);
    assert_eq!(
        (list(&all["warnings"]), &all["iterations"][0]["count"]),
        (&[][..], &3.into())
    );
    user.sh("rm out/rank0000.3.nsys-rep").exits(0);
    shows(
        &summary(&user, "out").exits(1),
        &["1. On rank 0, windows are missing: as few as 2 of 3"],
    );
}

#[test]
fn a_wrong_path_gets_its_cause_and_a_fix() {
    let user = User::new();
    user.sh("mkdir nsys-9.0 nsys-10.0").exits(0);
    summary(&user, "gone")
        .exits(1)
        .complains("cannot read gone: No such file");
    summary(&user, ".")
        .exits(1)
        .complains("Name the folder from the job's line");
    summary(&user, "")
        .exits(1)
        .complains("there is no run in this folder");
    summary(&user, "--json --csv .").exits(2);
}

mod alone {
    use super::*;

    #[test]
    fn ranks_over_the_policys_limit_are_no_problem() {
        let mut site = Site::alone();
        site.write(POLICY, "version = 1\n[[rule]]\nmax_ranks = 1\n");
        let user = User::at(&site);
        user.sh(&format!("srun -n3 {QUIET} --nsys-output=out sleep 0.1"))
            .exits(0);
        shows(
            &summary(&user, "out").exits(0),
            &["Not profiled, ranks 1-2: over the policy's max_ranks of 1."],
        );
    }
}
