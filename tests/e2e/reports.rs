//! The report folder, the manifests and our lines.

use crate::support::{Site, User};
use serde_json::json;

#[test]
fn a_step_leaves_private_reports_and_manifests_and_nothing_else() {
    let user = User::new();
    let id = user
        .sh("umask 0; srun --nsys=osrt --nsys-sample=none printenv SLURM_JOB_ID")
        .exits(0)
        .stdout;
    let id: u64 = id.trim().parse().unwrap();
    let expected = [
        "700 user1 ",
        "600 user1 /rank0000.json",
        "600 user1 /rank0000.nsys-rep",
    ];
    let listing = user.sh(&format!(
        "cd nsys-{id}.0 && find . | sort | xargs stat -c '%a %U %n' | sed 's/ \\./ /'"
    ));
    assert_eq!(listing.stdout.lines().collect::<Vec<_>>(), expected);

    let rank = user.only_rank();
    let version = user.sh("nsys --version").stdout;
    assert!(version.contains(rank.manifest["nsys"]["version"].as_str().unwrap()));
    let mut manifest = rank.manifest.clone();
    manifest["nsys"] = manifest["nsys"]["path"].take();
    let expected = json!({
        "format_version": 1, "job": id, "step": "0", "restart": 0, "rank": 0, "node": rank.text("node"),
        "tasks": 1, "selected": null, "max_ranks": null,
        "program": "/usr/bin/printenv", "nsys": "/usr/local/bin/nsys",
        "granted": {"trace": ["osrt", "nvtx"], "sample": "none", "gpu_metrics": [], "leases": []}, "gpus": [],
        "outcome": "report", "exit": {"code": 0}, "files": ["rank0000.nsys-rep"], "warnings": [], "notices": [],
        "stage": "ended", "interruption": null, "has_pmi": false,
        "command": ["/usr/bin/printenv", "SLURM_JOB_ID"], "started": manifest["started"].as_u64().unwrap(),
        "job_name": "printenv", "array_job": null, "array_task": null,
    });
    assert_eq!(manifest, expected);
}

#[test]
fn a_second_step_into_the_same_folder_overwrites_nothing() {
    let user = User::new();
    let step = "srun --nsys-output=same true";
    user.sh(&format!(
        "{step} && sha256sum same/* >sums && {step} && sha256sum --quiet -c sums"
    ))
    .exits(0);
    assert_eq!(user.reported(), [0, 0]);
}

#[test]
fn our_lines_do_not_grow_with_the_ranks() {
    let user = User::new();
    let [few, many] = [2, 16].map(|tasks| {
        user.sh(&format!("srun -N2 -n{tasks} --nsys true"))
            .exits(0)
            .says("go to")
    });
    // Progress lines go by the clock.
    let [expected, lines] = [&few, &many]
        .map(|run| run.our_lines().len() - run.stderr.matches("still writing").count());
    assert_eq!(lines, expected, "{many}");
    assert_eq!(user.reported().len(), 18);
}

#[test]
fn scratch_is_private_and_lies_in_the_jobs_tmpdir() {
    let user = User::new();
    let run =
        user.sh("mkdir tmp; TMPDIR=$PWD/tmp srun --nsys sh -c 'stat -c %a $TMPDIR/.slurm-nsys-*'; ls -A tmp");
    run.prints("700\n");
    assert!(
        user.only_rank()
            .scratch()
            .starts_with(user.folder.join("tmp"))
    );
}

#[test]
fn extra_flags_reach_nsys_and_their_files_are_kept() {
    let user = User::new();
    user.sh("srun --nsys-args='--export sqlite' true")
        .exits(0)
        .prints("");
    assert_eq!(
        user.only_rank().manifest["files"],
        json!(["rank0000.nsys-rep", "rank0000.sqlite"])
    );
}

#[test]
fn sample_none_takes_no_samples() {
    let user = User::new();
    user.build_ranges();
    user.sh("srun --nsys-sample=none ./ranges").exits(0);
    let rank = user.only_rank();
    assert_eq!(
        (rank.ranges_named("compute"), rank.count("COMPOSITE_EVENTS")),
        (5, 0)
    );
}

mod alone {
    use super::*;

    #[test]
    fn two_users_profile_on_one_node_at_once() {
        let site = Site::alone();
        let user = User::at(&site);
        let first = user.start("srun -w n1 --nsys python3 signals.py");
        user.await_line("ready");
        site.sh(
        "su - user2 -c 'srun -w n1 --nsys-output=second true && test -s second/rank0000.nsys-rep'",
    )
    .exits(0);
        user.write("done", "");
        first.finish().exits(0);
        assert_eq!(user.reported(), [0]);
    }
}
