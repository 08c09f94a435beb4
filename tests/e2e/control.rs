//! `slurm-nsys start` and `stop`, from the login node.

use crate::support::{User, wait_until};

/// Each task marks the phase that the file `phase` names as an NVTX range, until that is `end`.
const PHASES: &str = r#"#!/bin/sh
echo $SLURM_JOB_ID >ready$SLURM_PROCID
while read -r phase <phase; [ "$phase" != end ]; do ./ranges 1 "$phase" >/dev/null; echo >"seen$SLURM_PROCID$phase"; done
"#;

fn with_phases() -> User {
    let user = User::new();
    user.build_ranges();
    user.write("job", PHASES);
    user.write("phase", "before\n");
    user
}

fn enter(user: &User, phase: &str, ranks: &[u32]) {
    user.sh(&format!("echo {phase} >next; mv next phase"))
        .exits(0);
    for rank in ranks {
        user.await_line(&format!("seen{rank}{phase}"));
    }
}

#[test]
fn a_window_of_a_given_length_closes_by_itself_even_if_the_command_is_ended() {
    let user = with_phases();
    let job = user.start(
        "srun -N2 --nsys=nvtx --nsys-sample=none --nsys-capture=manual --nsys-output=out ./job",
    );
    let id = ["ready0", "ready1"].map(|name| user.await_line(name))[0].clone();
    let run = user.sh(&format!("slurm-nsys start {id} --for 2s")).exits(0);
    let path = |rank| format!("{}/out/rank000{rank}.nsys-rep\n", user.folder.display());
    run.prints(&[path(0), path(1)].concat());

    let script =
        format!("timeout -k 5 300 slurm-nsys start {id}.0 --for 5 2>said & echo $! >pid; wait");
    let ended = user.start(&script);
    assert!(
        user.await_line("said")
            .contains("Collecting on 2 ranks for 5 s")
    );
    user.sh("kill $(cat pid)").exits(0);
    ended.finish();
    wait_until("both second windows are saved", || {
        (0..2).all(|rank| {
            user.folder
                .join(format!("out/rank000{rank}.2.nsys-rep"))
                .exists()
        })
    });

    user.sh("rm said").exits(0);
    let overtaken = user.start(&format!("slurm-nsys start {id} --for 1h 2>said"));
    user.await_line("said");
    user.sh(&format!("slurm-nsys stop {id}")).exits(0);
    overtaken.finish().exits(1);
    assert!(
        user.read("said")
            .contains("2 ranks: a later slurm-nsys stop")
    );
    user.sh(&format!("slurm-nsys start {id} --for 0; rm said"))
        .complains("a second or more");

    let outlasting = user.start(&format!("slurm-nsys start {id} --for 1h 2>said"));
    user.await_line("said");
    enter(&user, "end", &[]);
    let run = outlasting.finish().exits(0);
    assert!(run.stdout.contains("out/rank0001.4.nsys-rep\n"), "{run}");
    job.finish().exits(0);
    let lasts = |seconds| format!("select duration >= {seconds}e9 from ANALYSIS_DETAILS");
    for rank in user.ranks() {
        assert_eq!(
            [rank.sql_of(1, &lasts(2)), rank.sql_of(2, &lasts(5))],
            ["1", "1"]
        );
    }
}

#[test]
fn manual_windows_open_on_all_profiled_ranks_any_number_of_times() {
    let user = with_phases();
    user.write("batch", "#!/bin/sh\nsrun ./job\necho status $?\n");
    let options =
        "-N2 -n3 -o out --nsys=nvtx --nsys-sample=none --nsys-ranks=0,2 --nsys-capture=manual";
    let job = user.start(&format!("sbatch --wait {options} batch"));
    let id = ["ready0", "ready2"].map(|name| user.await_line(name))[0].clone();
    user.sh(&format!("slurm-nsys stop {id}"))
        .exits(1)
        .prints("")
        .complains("step 0, 2 ranks: it is not collecting");
    for (phase, number) in [("one", ""), ("two", ".2")] {
        user.sh(&format!("slurm-nsys start {id} && slurm-nsys start {id}.0"))
            .exits(0)
            .prints(&"Collecting on 2 ranks.\n".repeat(2));
        enter(&user, phase, &[0, 2]);
        let path = |rank| {
            format!(
                "{}/nsys-{id}.0/rank000{rank}{number}.nsys-rep\n",
                user.folder.display()
            )
        };
        user.sh(&format!("slurm-nsys stop {id}"))
            .exits(0)
            .prints(&[path(0), path(2)].concat());
        enter(&user, &format!("after{phase}"), &[0, 2]);
        enter(&user, &format!("idle{phase}"), &[0, 2]);
    }
    // The program's end closes the last window.
    user.sh(&format!("slurm-nsys start {id}")).exits(0);
    enter(&user, "three", &[0, 1, 2]);
    enter(&user, "end", &[]);
    job.finish().exits(0);
    assert!(
        user.read("out").ends_with("status 0\n"),
        "{}",
        user.read("out")
    );
    assert_eq!(user.reported(), [0, 2]);
    for rank in user.ranks() {
        let phases = "select group_concat(distinct text) from NVTX_EVENTS where text in ('one', 'two', 'three', 'afterone')";
        assert_eq!(
            [1, 2, 3].map(|number| rank.sql_of(number, phases)),
            ["one", "two", "three"]
        );
        assert_eq!(
            rank.sql_of(2, "select count(*) from sqlite_master, COMPOSITE_EVENTS"),
            "0"
        );
    }
}

#[test]
fn stop_ends_a_whole_capture_early_for_its_owner_alone() {
    let user = with_phases();
    let job = user.start("srun --nsys=nvtx ./job");
    let id = user.await_line("ready0");
    enter(&user, "early", &[0]);
    let as_user2 = "setpriv --init-groups --reuid=user2 --regid=user2";
    for who in ["", as_user2] {
        user.as_root(&format!("{who} slurm-nsys stop {id}"))
            .exits(1)
            .complains("is not yours");
        // All nodes of this cluster have one network namespace, so the runner's own check can be reached.
        let name = format!("$(grep -om1 'slurm-nsys/n./control/{id}/.*' /proc/net/unix)");
        let knock = r#"import socket, sys; s = socket.socket(1); s.connect("\0" + sys.argv[1]); print("in", flush=True); s.send(b"{\"Order\":\"Stop\"}\n"); assert s.recv(1)"#;
        user.as_root(&format!("{who} python3 -c '{knock}' {name}"))
            .fails()
            .prints("in\n");
    }
    user.sh(&format!("slurm-nsys start {id}"))
        .exits(1)
        .complains("only a step with --nsys-capture=manual");
    user.sh(&format!("slurm-nsys stop {id}.7"))
        .exits(1)
        .complains("no rank of");
    enter(&user, "still", &[0]);

    let report = format!("{}/nsys-{id}.0/rank0000.nsys-rep\n", user.folder.display());
    user.sh(&format!("slurm-nsys stop {id} && slurm-nsys stop {id}"))
        .exits(0)
        .prints(&report.repeat(2));
    enter(&user, "late", &[0]);
    enter(&user, "end", &[]);
    job.finish().exits(0);
    let rank = user.only_rank();
    assert_eq!(
        ["early", "still", "late"].map(|phase| rank.ranges_named(phase) > 0),
        [true, true, false]
    );
}

#[test]
fn array_tasks_heterogeneous_jobs_and_batch_scripts_are_reached() {
    let ways = [
        (
            "sbatch --wait --array=4 -o out --nsys-batch --nsys=nvtx job",
            "$(squeue -hj ID -o %i)",
            1,
        ),
        ("srun --nsys=nvtx -w n1 ./job : -w n2 ./job", "ID", 2),
    ];
    for (command, name, ranks) in ways {
        let user = with_phases();
        let job = user.start(command);
        let id = (0..ranks)
            .map(|rank| user.await_line(&format!("ready{rank}")))
            .collect::<Vec<_>>()
            .remove(0);
        let run = user
            .sh(&format!("slurm-nsys stop {}", name.replace("ID", &id)))
            .exits(0);
        assert_eq!(run.stdout.matches(".nsys-rep\n").count(), ranks, "{run}");
        enter(&user, "end", &[]);
        job.finish().exits(0);
    }
}

#[test]
fn a_job_that_is_unknown_or_not_running_or_misspelt_is_named_as_such() {
    let user = User::new();
    user.sh("slurm-nsys start 999999")
        .exits(1)
        .complains("cannot find job 999999");
    user.sh("slurm-nsys stop 12.x")
        .exits(2)
        .complains("such as 123");
    let id = user
        .sh("sbatch --parsable --hold --wrap true")
        .stdout
        .trim()
        .to_owned();
    user.sh(&format!("slurm-nsys start {id}"))
        .exits(1)
        .complains("is pending, not running");
    user.sh(&format!("scancel {id}")).exits(0);
    wait_until("it has gone", || {
        user.sh(&format!("squeue -hj {id}")).stdout.is_empty()
    });
}

#[test]
fn stop_has_the_ranges_so_far_written_and_takes_no_more() {
    let user = User::new();
    user.build_ranges();
    let program = "./ranges 1; sleep 2; ./ranges 1; sleep 2; slurm-nsys stop $SLURM_JOB_ID | wc -l; ./ranges 1";
    let run = user.sh(&format!(
        "srun --nsys=nvtx --nsys-sample=none --nsys-capture=nvtx:compute sh -c '{program}'"
    ));
    run.exits(0)
        .prints("1 steps done\n1 steps done\n2\n1 steps done\n");
    assert_eq!(
        user.only_rank().manifest["files"],
        serde_json::json!(["rank0000.nsys-rep", "rank0000.2.nsys-rep"])
    );
}

#[test]
fn a_program_can_open_and_close_its_own_windows() {
    let user = User::new();
    user.build_ranges();
    let window = "slurm-nsys start $SLURM_JOB_ID && ./ranges $steps && slurm-nsys stop $SLURM_JOB_ID || exit";
    let srun = "srun --nsys=nvtx --nsys-sample=none --nsys-capture=manual";
    user.sh(&format!(
        "{srun} sh -c 'for steps in 1 2 3; do {window}; done'"
    ))
    .exits(0);
    let (rank, count) = (
        user.only_rank(),
        "select count(*) from NVTX_EVENTS where text = 'compute'",
    );
    assert_eq!(
        [1, 2, 3].map(|number| rank.sql_of(number, count)),
        ["1", "2", "3"]
    );
}
