//! What is left when conversion fails, room runs out, or the step is killed.

use crate::support::{IMPORTER, Rank, User, wait_until};

/// The options that profile with a real nsys whose importer does `mischief` before it converts.
/// There, `$report` is the file that the importer is to write.
pub fn with_importer(user: &User, mischief: &str) -> &'static str {
    let options = user.nsys_without_importer();
    user.sh(&format!(
        "mkdir own/host-linux-x64; ln -s host-linux-x64 own/$(basename $(dirname {IMPORTER}))"
    ))
    .exits(0);
    let script = format!(
        "#!/bin/sh\nfor word; do case $word in *.nsys-rep) report=$word;; esac; done\n\
        case $* in *.qdstrm*) (cd {}; {mischief}) || exit;; esac\nexec {IMPORTER} \"$@\"\n",
        user.folder.display()
    );
    user.write("own/host-linux-x64/QdstrmImporter", script);
    options
}

/// The same with an nsys that runs that importer itself, as it does where our library is missing.
fn with_own_conversion(user: &User, mischief: &str) -> String {
    let options = with_importer(user, mischief);
    user.write(
        "own/target-linux-x64/nsys-alone",
        "#!/bin/sh\nunset LD_PRELOAD\nexec ${0%-alone} \"$@\"\n",
    );
    format!("{options}-alone")
}

/// Runs the command that the text gives, and asks the report that it makes.
#[track_caller]
fn ranges_after_converting(user: &User, text: &str) -> String {
    let command =
        &text[text.find("slurm-nsys convert").unwrap()..text.find(" where a whole").unwrap()];
    let export = "nsys export -t sqlite -o out $(ls -v nsys-*/*.nsys-rep | tail -n 1)";
    let count = "sqlite3 out \"select count(*) from NVTX_EVENTS where text = 'compute'\"";
    user.sh(&format!("{{ {command} && {export}; }} >&2 && {count}"))
        .exits(0)
        .stdout
}

pub fn await_sweeper(user: &User) -> Vec<Rank> {
    wait_until("all is swept", || {
        user.ranks()
            .iter()
            .all(|rank| rank.text("outcome") != "running" && !rank.scratch_exists())
    });
    user.ranks()
}

#[test]
fn an_importer_that_nsys_cannot_find_is_run_by_us_or_else_named() {
    let user = User::new();
    let options = user.nsys_without_importer();
    user.sh(&format!(
        "PATH=$PATH:$(dirname {IMPORTER}) srun {options} ./ranges 2"
    ))
    .exits(0)
    .never_says("convert");
    let rank = user.only_rank();
    assert_eq!(
        (
            rank.ranges_named("compute"),
            rank.path.with_extension("qdstrm").exists()
        ),
        (2, false)
    );

    let run = user
        .sh(&format!("rm -r nsys-*; srun {options} ./ranges 3"))
        .exits(0)
        .says("could not convert");
    assert_eq!(user.only_rank().text("outcome"), "raw");
    assert_eq!(ranges_after_converting(&user, &run.stderr), "3\n");
}

#[test]
fn a_failed_conversion_keeps_the_raw_capture_and_explains_an_unrecognized_gpu() {
    let user = User::new();
    let options = with_importer(&user, "echo 'Unrecognized GPU UUID: 6c0ffee' >&2; exit 1");
    let run = user
        .sh(&format!("srun {options} ./ranges 2"))
        .exits(0)
        .says("No cure is known");
    assert_eq!(ranges_after_converting(&user, &run.stderr), "2\n");
}

#[test]
fn a_long_conversion_is_told_of_by_one_rank_of_a_node() {
    let user = User::new();
    // It goes on until the line has been seen.
    let options = with_importer(
        &user,
        "until grep -q 'still writing' err; do echo >>$TMPDIR/grows; sleep 1; done; sleep 3",
    );
    user.sh(&format!("srun -N1 -n3 {options} true 2>err"))
        .exits(0);
    assert_eq!(
        user.read("err")
            .matches("nsys: still writing reports on n")
            .count(),
        1,
        "{}",
        user.read("err")
    );
    assert_eq!(user.reported(), [0, 1, 2]);
}

#[test]
fn a_step_that_is_killed_during_conversion_leaves_a_capture_that_converts() {
    let user = User::new();
    let options = with_own_conversion(
        &user,
        "mkdir once || exit 0; echo half >$report; echo >converting; sleep 1000",
    );
    let job = user.start(&format!("srun {options} ./ranges 2"));
    user.await_line("converting");
    user.sh(&format!("scancel {}.0", user.only_rank().manifest["job"]))
        .exits(0);
    job.finish().exits(137);
    let rank = await_sweeper(&user).remove(0);
    assert_eq!(
        (rank.text("outcome"), &rank.manifest["exit"]["code"]),
        ("raw", &0.into())
    );
    assert_eq!(
        rank.manifest["files"],
        serde_json::json!(["rank0000.nsys-rep.partial", "rank0000.qdstrm"])
    );
    assert_eq!(
        ranges_after_converting(
            &user,
            rank.manifest["warnings"]
                .as_array()
                .unwrap()
                .last()
                .unwrap()
                .as_str()
                .unwrap()
        ),
        "2\n"
    );
}

#[test]
fn a_conversion_that_hangs_is_tried_once_more() {
    let user = User::new();
    let options = with_own_conversion(
        &user,
        "mkdir once || exit 0; echo half >$report; sleep 1000",
    );
    user.sh(&format!("srun {options} ./ranges 2"))
        .exits(0)
        .says("converted again")
        .never_says("slurm-nsys convert");
    let rank = user.only_rank();
    assert_eq!(
        (&rank.manifest["files"], rank.ranges_named("compute")),
        (&serde_json::json!(["rank0000.nsys-rep"]), 2)
    );
}

#[test]
fn a_conversion_that_hangs_twice_leaves_a_capture_that_converts() {
    let user = User::new();
    let options = with_own_conversion(
        &user,
        "mkdir once || mkdir twice || exit 0; echo half >$report; sleep 1000",
    );
    let run = user
        .sh(&format!("srun {options} ./ranges 2"))
        .exits(0)
        .says("nsys hung")
        .never_says("converted again");
    assert_eq!(ranges_after_converting(&user, &run.stderr), "2\n");
}

#[test]
fn a_stop_that_hangs_halfway_through_a_report_leaves_a_capture_that_converts() {
    let user = User::new();
    let options = with_own_conversion(
        &user,
        "mkdir once || exit 0; echo half >$report; sleep 1000",
    );
    let order = |order| format!("slurm-nsys {order} $SLURM_JOB_ID >/dev/null; echo $?");
    let program = [
        order("start"),
        "./ranges 2".into(),
        order("stop"),
        order("start"),
    ]
    .join("; ");
    let run = user.sh(&format!(
        "srun {options} --nsys-capture=manual sh -c '{program}'"
    ));
    let run = run
        .exits(0)
        .prints("0\n2 steps done\n1\n1\n")
        .says("may be incomplete: nsys hung");
    user.sh("rm -f nsys-*/*.nsys-rep").exits(0);
    assert_eq!(ranges_after_converting(&user, &run.stderr), "2\n");
}

#[test]
fn after_sigkill_every_manifest_is_completed_as_the_user_and_scratch_is_gone() {
    // The srun of 26.05 takes two Ctrl-C for a pair only within one second of the clock.
    let ctrl_c = "until [[ $(date +%N) == [0-2]* ]]; do sleep 0.05; done
        kill -INT $(cat srun); sleep 0.2; kill -INT $(cat srun)";
    for kill in ["scancel $(cat ready0).0", ctrl_c] {
        let user = User::new();
        let program =
            "sh -c 'echo $SLURM_JOB_ID >ready$SLURM_PROCID; trap \"\" INT; exec sleep 1000'";
        let job = user.start(&format!(
            "echo $$ >srun; exec env --default-signal=INT srun -N2 -n3 --nsys=nvtx {program}"
        ));
        for rank in 0..3 {
            user.await_line(&format!("ready{rank}"));
        }
        user.sh(kill).exits(0);
        let run = job.finish();
        assert_ne!(run.code, 124, "srun ran into the test's time limit{run}");
        for rank in await_sweeper(&user) {
            assert!(
                rank.manifest["warnings"]
                    .to_string()
                    .contains("killed by SIGKILL"),
                "{rank:#?}"
            );
            assert_eq!(
                rank.manifest["files"][0],
                format!("rank{:04}.qdstrm", rank.number())
            );
        }
        user.sh("stat -c '%U %a' nsys-*/* | uniq -c | xargs")
            .prints("6 user1 600\n");
        crate::support::assert_nodes_are_healthy();
    }
}

#[test]
fn the_sweeper_cannot_reach_what_its_user_cannot() {
    let user = User::new();
    user.as_root(&format!(
        "cd {}; mkdir -p roots/results; echo data >roots/results/report.nsys-rep",
        user.folder.display()
    ))
    .exits(0);
    // Rank 1 swaps its scratch for root's folder. Rank 0 is its twin.
    let swap = "case $SLURM_PROCID in 1) rm -r $NSYS_AGENT_TMP_DIR; ln -s $PWD/roots $NSYS_AGENT_TMP_DIR;; esac";
    user.write(
        "job",
        format!("#!/bin/sh\n{swap}\necho $SLURM_JOB_ID >ready$SLURM_PROCID; exec sleep 1000"),
    );
    user.as_root(&format!("chmod 700 {}/roots", user.folder.display()))
        .exits(0);
    let job = user.start("srun -N1 -n2 --nsys=nvtx ./job");
    let id = ["ready0", "ready1"].map(|name| user.await_line(name))[0].clone();
    user.sh(&format!("scancel {id}.0")).exits(0);
    job.finish();
    wait_until("it has run", || {
        user.ranks()
            .iter()
            .all(|rank| rank.text("outcome") != "running")
    });
    assert_eq!(
        user.ranks()
            .iter()
            .map(|rank| rank.text("outcome"))
            .collect::<Vec<_>>(),
        ["raw", "no-report"]
    );
    assert_eq!(user.read("roots/results/report.nsys-rep"), "data\n");
}

/// A file system of that size on n1, at `small` in the user's folder.
fn with_small_disk<T>(user: &User, size: &str, work: impl FnOnce() -> T) -> T {
    let (on_n1, path) = (
        "nsenter -m -t $(cat /run/slurmd-n1.pid)",
        user.folder.join("small"),
    );
    user.sh("mkdir -p small").exits(0);
    user.as_root(&format!(
        "{on_n1} mount -t tmpfs -o size={size},mode=1777 small {}",
        path.display()
    ))
    .exits(0);
    let result = work();
    user.as_root(&format!("{on_n1} umount -l {}", path.display()))
        .exits(0);
    result
}

#[test]
fn collection_stops_before_scratch_is_full_and_a_tiny_one_is_passed_over() {
    let user = User::new();
    user.build("flood");
    let srun = "TMPDIR=$PWD/small srun -w n1 --nsys=nvtx --nsys-sample=none --nsys-output=out";
    let run = with_small_disk(&user, "400m", || {
        user.sh(&format!("{srun} ./flood out/rank0000.nsys-rep"))
    });
    run.exits(0).says("small on n1 is nearly full");
    assert!(user.only_rank().ranges_named("flood") > 10_000);
    let run = with_small_disk(&user, "10m", || user.sh(&format!("rm -r out; {srun} true")));
    run.exits(0).says("it has less than 64 MiB free");
    assert!(user.only_rank().scratch().starts_with("/tmp") && user.reported() == [0]);
}

#[test]
fn a_full_or_vanished_folder_leaves_the_report_in_scratch_and_says_where() {
    let user = User::new();
    for (folder, mischief) in [
        ("small/out", "cat /dev/zero >small/filler 2>/dev/null"),
        ("out", "rm -r out"),
    ] {
        let srun = format!(
            "TMPDIR=$PWD srun -w n1 --nsys=nvtx --nsys-output={folder} sh -c '{mischief}; exit 5'"
        );
        let run = with_small_disk(&user, "1m", || user.sh(&srun))
            .exits(5)
            .says("Fetch ");
        let path = run
            .stderr
            .split("Fetch ")
            .nth(1)
            .unwrap()
            .split(' ')
            .next()
            .unwrap();
        user.sh(&format!("nsys export -t sqlite -f true -o exported {path}"))
            .exits(0);
    }
}

#[test]
fn ranges_that_had_closed_before_sigkill_are_saved_in_their_order() {
    let user = User::new();
    user.build_ranges();
    let program = "./ranges 1; sleep 3; ./ranges 1; sleep 3; scancel $SLURM_JOB_ID.0; sleep 1000";
    user.sh(&format!(
        "srun --nsys=nvtx --nsys-sample=none --nsys-capture=nvtx:compute sh -c '{program}'"
    ))
    .exits(137);
    let rank = await_sweeper(&user).remove(0);
    assert_eq!(
        rank.manifest["files"],
        serde_json::json!(["rank0000.qdstrm", "rank0000.2.qdstrm"])
    );
    assert_eq!(
        ranges_after_converting(&user, &rank.manifest["warnings"].to_string()),
        "1\n"
    );
}

#[test]
fn the_sweeper_does_not_fill_memory_that_the_job_no_longer_pays_for() {
    let user = User::new();
    let srun = "TMPDIR=$PWD srun -w n1 --nsys=nvtx --nsys-output=small/out sh -c 'scancel $SLURM_JOB_ID.0; sleep 1000'";
    let manifest = format!(
        "nsenter -m -t $(cat /run/slurmd-n1.pid) cat {}/small/out/rank0000.json",
        user.folder.display()
    );
    with_small_disk(&user, "100m", || {
        user.sh(srun).exits(137);
        wait_until("it is refused", || {
            user.as_root(&manifest).stdout.contains("it is in memory")
        });
    });
    user.sh("ls .slurm-nsys-*/*.qdstrm").exits(0);
}

/// Waits until they are gone from n1. Each must be there before the step is cancelled.
fn cancel_and_await_removal(user: &User, cancel: &str, paths: &[String]) {
    let count = || {
        let script = format!(
            "nsenter -m -t $(cat /run/slurmd-n1.pid) sh -c 'ls -d {}'",
            paths.join(" ")
        );
        user.as_root(&script).stdout.lines().count()
    };
    assert_eq!(count(), paths.len(), "{paths:?}");
    user.sh(cancel).exits(0);
    let job = user.only_rank().manifest["job"].clone();
    wait_until("the job has ended", || {
        user.sh(&format!("squeue -h -j {job}")).stdout.is_empty()
    });
    assert_eq!(count(), 0, "{paths:?}");
}

#[test]
fn the_semaphore_of_a_killed_nsys_is_removed() {
    let user = User::new();
    let job = user
        .start("srun -w n1 --nsys=nvtx sh -c 'echo $SLURM_JOB_ID $PPID >ready; exec sleep 1000'");
    let ready = user.await_line("ready");
    let (id, shim) = ready.split_once(' ').unwrap();
    let named = user
        .as_root(&format!("ls /dev/shm/sem.NSys-process_waiter-{shim}-*"))
        .stdout;
    // Not every release has one.
    assert!(!named.is_empty() || !user.sh("nsys --version").stdout.contains(" 2023."));
    if let Some(path) = named.lines().next() {
        cancel_and_await_removal(&user, &format!("scancel {id}.0"), &[path.into()]);
    } else {
        user.sh(&format!("scancel {id}.0")).exits(0);
    }
    job.finish().exits(137);
}

#[test]
fn the_settings_of_an_nsys_that_is_stopped_as_it_starts_are_removed() {
    for step in ["", ".0"] {
        let user = User::new();
        // The shim never starts, so the runner learns nothing from it.
        let stall = r#"sh -c 'echo $SLURM_JOB_ID $(env | grep -o "/tmp/injection_config_.*") >seen; exec sleep 1000'"#;
        let wrapper = format!(
            "case $* in *--output=*) exec nsys \"${{@:1:$#-3}}\" {stall};; esac; exec nsys \"$@\""
        );
        user.write("wrapper", format!("#!/bin/bash\n{wrapper}\n"));
        let job =
            user.start("srun -w n1 --nsys=osrt --nsys-sample=none --nsys-use=./wrapper sleep 1000");
        let seen: Vec<String> = user
            .await_line("seen")
            .split(' ')
            .map(String::from)
            .collect();
        assert!(seen.len() > 1, "{seen:?}");
        cancel_and_await_removal(&user, &format!("scancel {}{step}", seen[0]), &seen[1..]);
        job.finish();
    }
}
