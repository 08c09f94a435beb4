//! A plugin that enters a container as pyxis does, and Slurm's own --container. Apptainer is in conda.rs.

use crate::packaged::{README, STACK, enabling_commands};
use crate::support::{PLUGSTACK, POLICY, Rank, Site, User, assert_nodes_are_healthy, wait_until};
use std::fs;

const NSYS: &str = "--nsys=nvtx --nsys-use=/opt/nsys/bin/nsys";
const NO_SAMPLES: &str = "--nsys-sample=none";
/// Starts the stand-in's container, with nsys and the test's programs in it.
const CONTAINER: &str = "CONTAINER_MOUNTS=\"/opt/nsys $PWD/app\"";
const WRONG_ORDER: &str = "ahead of pyxis";

#[derive(Clone, Copy, PartialEq)]
enum First {
    Ours,
    Pyxis,
}

/// Builds the stand-in and `app/ranges`. Returns their user, and the line that loads the stand-in.
fn build_stand_in(site: &Site) -> (User, String) {
    let user = User::at(site);
    let version = "$(srun -V | tr . ' ' | awk '{ print $2 * 65536 + $3 * 256 }')";
    user.sh(&format!(
        "gcc -shared -fPIC -DVERSION={version} -o pyxis.so container.c; mkdir app"
    ))
    .exits(0);
    user.build_ranges();
    user.sh("mv ranges app").exits(0);
    let line = format!("required {}/pyxis.so\n", user.folder.display());
    (user, line)
}

fn with_stand_in(site: &mut Site, first: First) -> User {
    let (user, theirs) = build_stand_in(site);
    let ours = fs::read_to_string(PLUGSTACK).unwrap();
    site.write(
        PLUGSTACK,
        if first == First::Ours {
            ours + &theirs
        } else {
            theirs + &ours
        },
    );
    user
}

#[test]
fn the_documented_install_puts_the_plugin_first_in_any_plugstack_and_can_be_repeated() {
    const OURS: &str = "include /usr/share/slurm-nsys/*.conf\n";
    const INCLUDE: &str = "include /etc/slurm/plugstack.conf.d/*.conf\n";
    let commands = enabling_commands(README);
    let mut site = Site::alone();
    let (user, pyxis) = build_stand_in(&site);
    site.remember(STACK);
    site.write(PLUGSTACK, &pyxis);
    let enable_twice = |expected: &str| {
        for _ in 0..2 {
            site.sh(&format!("set -e\n{commands}")).exits(0);
            assert_eq!(
                fs::read_to_string(STACK).unwrap(),
                format!("{OURS}{expected}")
            );
        }
        site.sh(&format!("stat -Lc '%U %a' {STACK}"))
            .prints("root 644\n");
    };
    let assert_profiles = || {
        user.sh(&format!(
            "rm -rf nsys-*; {CONTAINER} srun {NSYS} {NO_SAMPLES} --nsys-strict true"
        ))
        .exits(0);
        assert_eq!(user.reported(), [0]);
    };

    fs::remove_file(STACK).unwrap();
    enable_twice("");
    let commented = format!("# Containers\n\n{pyxis}\n");
    let appended = format!("{INCLUDE}{OURS}");
    for (before, kept) in [
        ("", ""),
        (pyxis.trim_end(), &*pyxis),
        (&commented, &commented),
        (&appended, INCLUDE),
    ] {
        fs::write(STACK, before).unwrap();
        enable_twice(kept);
    }
    assert_profiles();

    site.sh(&format!(
        "cd /etc/slurm; rm {STACK}; printf %s '{pyxis}' >linked.conf; ln -s linked.conf {STACK}"
    ))
    .exits(0);
    enable_twice(&pyxis);
    assert_profiles();
    site.sh(&format!(
        "test -L {STACK} && mv /etc/slurm/linked.conf {STACK}"
    ))
    .exits(0);
    assert_eq!(
        enabling_commands(include_str!("../../docs/operators.md")),
        commands
    );
}

#[test]
fn reports_reach_the_host_from_a_container_that_has_nsys() {
    let mut site = Site::alone();
    let user = with_stand_in(&mut site, First::Ours);
    user.sh("ln -s $PWD link").exits(0);
    let folder = user.folder.display();
    let program = "sh -c \"test ! -e $PWD/link -a -f \\$JULIA_CUDA_NSYS && ! ls /proc/self/fd/*/link && $PWD/app/ranges 2\"";
    for (output, shown) in [
        ("nsys-%j", "nsys-"),
        ("$PWD/link/new/%j", "link/new/"),
        ("'~/'${PWD##*/}/tilde", "tilde"),
    ] {
        let run = user.sh(&format!(
            "CONTAINER_MOUNTS=\"/opt/nsys $PWD/app\" srun {NSYS} {NO_SAMPLES} --nsys-output={output} {program}"
        ));
        run.exits(0)
            .prints("2 steps done\n")
            .says(&format!("reports go to {folder}/{shown}"));
    }
    assert_eq!(
        user.ranks()
            .iter()
            .map(|rank| rank.ranges_named("compute"))
            .collect::<Vec<_>>(),
        [2; 3]
    );
    let srun = format!("{CONTAINER} srun {NSYS} --nsys-output=/results true");
    user.sh(&format!(
        "CONTAINER_WRITABLE=1 CONTAINER_REMAP_ROOT=1 {srun}"
    ))
    .exits(0)
    .says("may vanish");
    user.sh(&srun)
        .exits(0)
        .says("running unprofiled: cannot write reports to /results");
}

#[test]
fn the_perf_broker_serves_a_container_that_has_its_library() {
    let mut site = Site::alone();
    let user = with_stand_in(&mut site, First::Ours);
    site.write(POLICY, "version = 1\n[[rule]]\nperf_job_level = 2");
    site.write("/nodes/n1/paranoid", "3\n");
    let srun = format!("srun -w n1 {NSYS} $PWD/app/ranges");
    user.sh(&format!("CONTAINER_MOUNTS=\"/opt/nsys $PWD/app\" {srun}"))
        .exits(0)
        .says("In a container, mount");
    if !crate::support::nsys_hangs_when_it_samples() {
        user.sh(&format!(
            "CONTAINER_MOUNTS=\"/opt/nsys /usr/libexec $PWD/app\" {srun}"
        ))
        .exits(0)
        .never_says("samples");
        assert!(user.ranks()[1].samples_of("ranges") > 0);
    }
}

#[test]
fn without_nsys_in_the_container_the_job_runs_and_is_told_the_fix() {
    let mut site = Site::alone();
    let user = with_stand_in(&mut site, First::Ours);
    let run = user.sh(&format!(
        "CONTAINER_MOUNTS=$PWD/app srun {NSYS} $PWD/app/ranges 1"
    ));
    run.exits(0)
        .prints("1 steps done\n")
        .says("running unprofiled")
        .says("enroot mounts.d");
}

#[test]
fn behind_pyxis_the_job_runs_unprofiled_with_one_line_and_strict_fails() {
    let mut site = Site::alone();
    let user = with_stand_in(&mut site, First::Pyxis);
    let all_of_ours = "CONTAINER_MOUNTS=\"/opt/nsys /usr/libexec /etc $PWD/app\"";
    let containers = [
        format!("CONTAINER_WRITABLE=1 {all_of_ours}"),
        format!("CONTAINER_WRITABLE=1 CONTAINER_REMAP_ROOT=1 {all_of_ours}"),
        CONTAINER.into(),
    ];
    for container in containers {
        let run = user.sh(&format!(
            "{container} srun -N2 -n4 {NSYS} printenv SLURM_NTASKS LD_PRELOAD"
        ));
        let run = run
            .prints(&"4\n".repeat(4))
            .says("running unprofiled")
            .says(WRONG_ORDER)
            .never_says("chown");
        assert_eq!(run.our_lines().len(), 1, "{run}");
        user.sh(&format!("{container} srun {NSYS} --nsys-strict echo ran"))
            .exits(1)
            .prints("")
            .says(WRONG_ORDER);
    }
    // Only the second component has a container, so the step's first rank knows nothing of it.
    let components = format!(
        "{NSYS} {NO_SAMPLES} -w n1 true : -w n2 -n2 --export=ALL,CONTAINER_MOUNTS=/opt/nsys true"
    );
    user.sh(&format!("srun {components}; rm -r nsys-*"))
        .exits(0)
        .says(WRONG_ORDER);
    assert!(
        user.sh(&format!("{CONTAINER} srun true"))
            .exits(0)
            .our_lines()
            .is_empty()
    );
    assert!(user.ranks().is_empty());
    assert_nodes_are_healthy();
}

#[test]
fn a_private_tmp_is_not_taken_for_a_container_whichever_plugin_comes_first() {
    for first in [First::Ours, First::Pyxis] {
        let mut site = Site::alone();
        let user = with_stand_in(&mut site, first);
        let program = "sh -c 'app/ranges 2 >/tmp/said'";
        user.sh(&format!(
            "mkdir tmp; PRIVATE_TMP=$PWD/tmp srun {NSYS} {NO_SAMPLES} --nsys-strict {program}"
        ))
        .exits(0);
        assert_eq!(
            (
                user.read("tmp/said").as_str(),
                user.only_rank().ranges_named("compute")
            ),
            ("2 steps done\n", 2)
        );
    }
}

/// Kills a step of two ranks after each has closed a window, and returns the ranks once they are swept.
fn kill_after_a_window(user: &User, variables: &str, output: &str) -> Vec<Rank> {
    let program = "sh -c \"cd $PWD/app; ./ranges 1; echo \\$SLURM_JOB_ID >ready\\$SLURM_PROCID; exec sleep 1000\"";
    let options =
        format!("-N1 -n2 {NSYS} {NO_SAMPLES} --nsys-capture=nvtx:compute --nsys-output={output}");
    let job = user.start(&format!("{variables} srun {options} {program}"));
    let [id, _] = ["app/ready0", "app/ready1"].map(|name| user.await_line(name));
    user.sh(&format!("scancel {id}.0")).exits(0);
    job.finish().exits(137);
    wait_until("the step has ended", || {
        user.sh(&format!("squeue -h -j {id}")).stdout.is_empty()
    });
    user.ranks()
}

#[test]
fn a_window_that_closed_before_sigkill_is_saved_from_the_tasks_own_tmp() {
    let cases = [
        (CONTAINER, "out"),
        (
            "CONTAINER_REMAP_ROOT=1 CONTAINER_MOUNTS=\"/opt/nsys $PWD/app $PWD/out:/results\"",
            "/results",
        ),
        ("PRIVATE_TMP=$PWD/tmp", "out"),
    ];
    let mut site = Site::alone();
    let user = with_stand_in(&mut site, First::Ours);
    for (variables, output) in cases {
        user.sh("rm -rf out tmp app/ready?; mkdir out tmp").exits(0);
        let ranks = kill_after_a_window(&user, variables, output);
        assert_eq!(
            ranks
                .iter()
                .map(|rank| rank.text("outcome"))
                .collect::<Vec<_>>(),
            ["raw"; 2],
            "{variables}"
        );
        let convert =
            "slurm-nsys convert out/rank0001.qdstrm && nsys export -t sqlite -o out/db out/*-rep";
        let count = "sqlite3 out/db \"select count(*) from NVTX_EVENTS where text = 'compute'\"";
        user.sh(&format!("{{ {convert}; }} >&2 && {count}"))
            .prints("1\n");
        user.sh("find tmp -name '*slurm-nsys-*'").prints("");
    }
    assert_nodes_are_healthy();
}

#[test]
fn a_capture_in_a_private_tmp_is_said_to_be_lost_with_the_job() {
    let mut site = Site::alone();
    let user = with_stand_in(&mut site, First::Ours);
    let srun = format!("PRIVATE_TMP=$PWD/tmp srun {NSYS} {NO_SAMPLES} --nsys-output=out");
    user.sh(&format!("mkdir tmp; {srun} rm -r out"))
        .exits(0)
        .says("is lost when the job ends")
        .never_says("Fetch");
}

#[test]
fn a_capture_that_cannot_leave_the_container_is_not_said_to_be_on_the_node() {
    let mut site = Site::alone();
    let user = with_stand_in(&mut site, First::Ours);
    let run = user.sh(&format!(
        "{CONTAINER} srun {NSYS} {NO_SAMPLES} --nsys-output=app/out rm -r $PWD/app/out"
    ));
    run.exits(0)
        .says("is in the container, and is lost with it")
        .never_says("Fetch");

    // The sweeper copies nothing into memory.
    let memory = format!("/dev/shm/{}", user.folder.file_name().unwrap().display());
    kill_after_a_window(&user, CONTAINER, &memory);
    let manifest = user
        .sh(&format!("cat {memory}/rank0000.json; rm -r {memory}"))
        .stdout;
    assert!(
        manifest.contains("only the task could reach") && !manifest.contains("Fetch"),
        "{manifest}"
    );
}

#[test]
fn start_and_stop_reach_ranks_in_a_network_namespace_of_their_own() {
    let mut site = Site::alone();
    let user = with_stand_in(&mut site, First::Ours);
    let script = r#"#!/bin/sh
        cd "${0%/*}"
        echo $SLURM_JOB_ID >ready$SLURM_PROCID
        until [ -e open ]; do sleep 0.1; done
        ./ranges 2 >done$SLURM_PROCID
        until [ -e end ]; do sleep 0.1; done"#;
    user.write("app/job", script);
    let options = format!("-N2 -n3 {NSYS} {NO_SAMPLES} --nsys-capture=manual");
    let job = user.start(&format!(
        "CONTAINER_UNSHARE_NET=1 {CONTAINER} srun {options} $PWD/app/job"
    ));
    let from_all = |name: &str| [0, 1, 2].map(|rank| user.await_line(&format!("app/{name}{rank}")));
    let [id, ..] = from_all("ready");
    let start = user.sh(&format!("slurm-nsys start {id}; echo >app/open"));
    from_all("done");
    let stop = user.sh(&format!("slurm-nsys stop {id}; echo >app/end"));
    job.finish().exits(0);
    start.prints("Collecting on 3 ranks.\n");
    assert_eq!(stop.stdout.matches(".nsys-rep\n").count(), 3, "{stop}");
    assert_eq!(
        user.ranks()
            .iter()
            .map(|rank| rank.ranges_named("compute"))
            .collect::<Vec<_>>(),
        [2; 3]
    );
}

#[test]
fn ranks_in_a_network_namespace_of_their_own_share_one_query_for_the_time_limit() {
    let mut site = Site::alone();
    let user = with_stand_in(&mut site, First::Ours);
    // The real squeue could not reach the controller from there. This one leaves the step two seconds.
    let squeue = r#"#!/bin/sh
        case $* in *--steps=*) echo >>"${0%/*}/asked"; echo 1:00 0:58;; *) echo UNLIMITED 0:58;; esac"#;
    user.write("app/squeue", squeue);
    let program = "cd $PWD/app; until [ -e out/rank0000.nsys-rep -a -e out/rank0001.nsys-rep ]; do sleep 0.5; done";
    let srun = format!(
        "srun -N1 -n2 {NSYS} {NO_SAMPLES} --nsys-output=app/out timeout 60 sh -c \"{program}\""
    );
    let run = user.sh(&format!(
        "PATH=$PWD/app:$PATH CONTAINER_UNSHARE_NET=1 {CONTAINER} {srun}"
    ));
    run.exits(0)
        .says("collection ended ahead of the step's time limit");
    assert_eq!(user.read("app/asked"), "\n");
}

#[test]
fn a_library_that_the_importer_misses_in_the_image_is_named() {
    let mut site = Site::alone();
    let user = with_stand_in(&mut site, First::Ours);
    // Only Debian's importer takes libssh from the system.
    let needs_libssh = user.sh("test -L /opt/nsys/host-linux-x64/libssh.so").code == 0;
    let libraries = "/usr/lib/x86_64-linux-gnu";
    user.sh(&format!(
        "mkdir few; ls {libraries} | grep -v ^libssh | sed s,^,/all/, | xargs ln -s -t few"
    ))
    .exits(0);
    let container =
        format!("CONTAINER_MOUNTS=\"/opt/nsys $PWD/app {libraries}:/all $PWD/few:{libraries}\"");
    let run = user.sh(&format!(
        "{container} srun -N1 -n2 {NSYS} {NO_SAMPLES} $PWD/app/ranges 1"
    ));
    if needs_libssh {
        run.exits(0).says("cannot load libssh.so");
        assert_eq!(
            user.ranks()
                .iter()
                .map(|rank| rank.text("outcome"))
                .collect::<Vec<_>>(),
            ["raw"; 2]
        );
    } else {
        run.exits(0).never_says("cannot load");
        assert_eq!(user.reported(), [0, 1]);
    }
}

#[test]
fn slurms_own_container_option_is_refused() {
    let user = User::new();
    user.sh("srun -n2 --container=$PWD --nsys echo ran")
        .prints("ran\nran\n")
        .says("Slurm's own --container cannot be profiled");
    user.sh("srun --container=$PWD --nsys-strict echo ran")
        .fails()
        .prints("");
    assert!(user.ranks().is_empty());
}
