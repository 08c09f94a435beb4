//! Time limits and SIGTERM. Slurm's shortest limit is a minute, so the name makes these start first.

use crate::support::{User, wait_until};

/// Waits for its own report, and tells how long that took. Then it waits for all, since a rank
/// whose lower neighbours have ended must ask Slurm itself.
const JOB: &str = r#"#!/bin/bash
echo $SLURM_JOB_ID >ready
until [ -e nsys-$SLURM_JOB_ID.*/rank000$SLURM_PROCID.nsys-rep ]; do sleep 1; done
echo $SECONDS
until set -- nsys-$SLURM_JOB_ID.*/*.nsys-rep; [ $# = $SLURM_STEP_NUM_TASKS ]; do sleep 1; done
"#;

#[test]
fn collection_ends_ahead_of_the_jobs_or_steps_limit_and_follows_a_change() {
    let profile = "--nsys=nvtx --nsys-sample=none ./job";
    let cases = [
        (format!("srun -N2 -n4 --time=1 {profile}"), "job's", 40.., 6),
        (
            format!("salloc -Q --time=10 srun --time=1 {profile}"),
            "step's",
            40..,
            3,
        ),
        (format!("srun --time=1 {profile}"), "job's", 80.., 5),
        (format!("srun --time=60 {profile}"), "job's", 35.., 3),
    ];
    let users = User::several::<4>();
    for user in &users {
        user.write("job", JOB);
        user.sh("mkdir bin").exits(0);
        user.write(
            "bin/squeue",
            format!(
                "#!/bin/sh\necho \"$*\" >>{}/asked\nexec /usr/bin/squeue \"$@\"",
                user.folder.display()
            ),
        );
    }
    let jobs: Vec<_> = users
        .iter()
        .zip(&cases)
        .map(|(user, case)| user.start(&format!("PATH=$PWD/bin:$PATH {}", case.0)))
        .collect();
    for (user, minutes) in [(&users[2], 2), (&users[3], 1)] {
        let job = user.await_line("ready");
        user.as_root(&format!("scontrol update job={job} TimeLimit={minutes}"))
            .exits(0);
    }

    for ((user, job), (command, whose, seconds, most_queries)) in users.iter().zip(jobs).zip(cases)
    {
        let run = job
            .finish()
            .exits(0)
            .says(&format!("collection ended ahead of the {whose} time limit"));
        // Slurm would have ended it at the limit, so only the lower bound is a matter of time.
        assert!(
            run.stdout
                .lines()
                .all(|line| line.parse::<u32>().unwrap() >= seconds.start),
            "{run}"
        );
        assert_eq!(user.reported().len(), run.stdout.lines().count());
        // One rank of a node asks every 30 s, and once more before it stops.
        let asked = ["--jobs=", "--steps="].map(|flag| user.read("asked").matches(flag).count());
        assert!(
            asked.iter().all(|count| (1..=most_queries).contains(count)),
            "{command}: {asked:?}"
        );
    }
}

#[test]
fn on_sigterm_the_report_is_written_while_the_program_shuts_down() {
    let user = User::new();
    user.build_ranges();
    // It asks for a second SIGTERM, and ends only when the report is there.
    let handler = "trap : TERM; kill $SLURM_TASK_PID; until [ -e nsys-*/*.nsys-rep ]; do sleep 0.1; done; echo saved; exit 3";
    user.write(
        "job",
        format!(
            "#!/bin/bash\ntrap '{handler}' TERM\n./ranges 2\necho $SLURM_JOB_ID >ready\nwhile sleep 0.1; do :; done\n"
        ),
    );
    let job = user.start("srun --nsys=nvtx ./job");
    user.sh(&format!("scancel -s TERM {}", user.await_line("ready")))
        .exits(0);
    job.finish()
        .exits(3)
        .prints("2 steps done\nsaved\n")
        .says("collection ended on SIGTERM");
    assert_eq!(user.only_rank().ranges_named("compute"), 2);
}

#[test]
fn a_program_that_ends_while_nsys_is_being_stopped_has_its_report() {
    let user = User::new();
    user.build_ranges();
    // Each rank takes another time to shut down.
    user.write("job", "#!/bin/bash\ntrap 'sleep 0.$((SLURM_PROCID * 11)); exit' TERM\n./ranges 1\nkill $SLURM_TASK_PID\nwhile sleep 0.01; do :; done\n");
    user.sh("srun -n6 --nsys=nvtx --nsys-sample=none ./job")
        .exits(0)
        .never_says("no report");
    assert_eq!(user.reported().len(), 6);
    assert!(
        user.ranks()
            .iter()
            .all(|rank| rank.ranges_named("compute") == 1)
    );
}

/// If nsys saw that end and the `stop` at one time, it could write a capture that no importer reads.
#[test]
fn the_programs_end_is_kept_from_nsys_while_a_stop_is_on_its_way() {
    let stops = [
        ("nsys \"$@\"; echo $? >stopped", "0\n"),
        ("echo never >stopped; exec sleep 1000", "never\n"),
    ];
    for (stop, stopped) in stops {
        let user = User::new();
        user.build_ranges();
        let late = format!(
            "cd {}; touch stopping; sleep 2; {stop}",
            user.folder.display()
        );
        user.write(
            "late",
            format!("#!/bin/sh\n[ $1 = stop ] || exec nsys \"$@\"\n{late}\n"),
        );
        let job = "trap : TERM; ./ranges 1; kill $SLURM_TASK_PID; until [ -e stopping ]; do sleep 0.1; done";
        user.sh(&format!(
            "srun --nsys=nvtx --nsys-sample=none --nsys-use=./late sh -c '{job}'"
        ))
        .exits(0);
        // A `stop` that hangs can use up the time that Slurm leaves after a SIGTERM.
        if user.only_rank().text("outcome") == "raw" {
            user.sh("slurm-nsys convert nsys-*").exits(0);
        }
        assert_eq!(
            (
                user.read("stopped").as_str(),
                user.only_rank().ranges_named("compute")
            ),
            (stopped, 1)
        );
    }
}

#[test]
fn one_ranks_crash_under_kill_on_bad_exit_leaves_every_report() {
    let user = User::new();
    let crash = "until [ -e ready1 -a -e ready2 -a -e ready3 ]; do sleep 0.1; done; kill -SEGV $$";
    user.write(
        "job",
        format!(
            "#!/bin/sh\necho $SLURM_JOB_ID >ready$SLURM_PROCID\n[ $SLURM_PROCID = 0 ] || exec sleep 1000\n{crash}\n"
        ),
    );
    user.sh("ulimit -c 0; srun -N2 -n4 --kill-on-bad-exit --nsys=nvtx ./job")
        .fails();
    wait_until("the job has gone", || {
        user.sh(&format!("squeue -hj {}", user.await_line("ready0")))
            .stdout
            .is_empty()
    });
    assert_eq!(user.reported(), [0, 1, 2, 3]);
}
