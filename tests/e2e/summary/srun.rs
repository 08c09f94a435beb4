//! `--srun` has a Slurm step do the work.

use super::{QUIET, profiled};
use crate::support::{User, wait_until};

/// Logs each export, and first runs `./fault RANK` if there is such a file.
const NSYS: &str = r#"#!/bin/sh
rank=$(readlink report.nsys-rep | grep -o 'rank[0-9]*')
if [ "$rank" ] && [ "$2" = --type=sqlite ]; then
    cd "$FOLDER" || exit
    [ ! -e fault ] || TASK=$PPID ./fault "$rank" || exit
    echo "$rank ${SLURM_PROCID:-here}" >>exports
    cd - >/dev/null || exit
fi
exec nsys "$@"
"#;

/// Runs a subcommand on `./out`, with an empty cache.
fn command(arguments: &str) -> String {
    format!(
        "FOLDER=$PWD TMPDIR=$(mktemp -d -p $PWD scratch.XXX) exec slurm-nsys {arguments} --nsys-use=$PWD/nsys"
    )
}

/// Returns a user with four reports, and their summary from a local run.
fn with_reports() -> (User, String) {
    let user = profiled(4);
    user.write("nsys", NSYS);
    let local = user.sh(&command("summary out --json")).exits(0).stdout;
    user.sh("rm exports").exits(0);
    (user, local)
}

#[test]
fn a_step_gives_the_output_of_a_local_run_and_later_commands_reuse_its_work() {
    let (user, local) = with_reports();
    let [diff, timeline] = [
        "diff out out/rank0001.nsys-rep --json",
        "timeline out --from 10ms",
    ]
    .map(command);
    let others = |option: &str| {
        user.sh(&format!(
            "({diff} {option}) && ({timeline} {option}) && md5sum *.pftrace"
        ))
        .exits(0)
        .stdout
    };
    let expected = others("");
    user.sh("rm exports *.pftrace").exits(0);

    user.sh(&command(
        "summary out --json --srun='-N2 -n3 --label -o lost'",
    ))
    .exits(0)
    .prints(&local)
    .complains("Reading reports in a Slurm step: 4 to do.");
    user.sh("grep -c here exports; wc -l <exports")
        .prints("0\n4\n");
    user.sh(&command("summary out --json --srun"))
        .exits(0)
        .prints(&local)
        .complains("needs no step");
    user.sh(&command("summary out --json"))
        .exits(0)
        .prints(&local);
    user.sh("touch out/rank0002.nsys-rep").exits(0);
    user.sh(&command("summary out --json --srun"))
        .exits(0)
        .prints(&local)
        .complains("1 to do. An earlier command has done the other 3.");
    user.sh("wc -l <exports").prints("5\n");

    assert_eq!(others("--srun=-n2"), expected);
    user.sh("grep -c here exports; stat -c %a out/.nsys-work-*; ls out/.nsys-work-* | cut -d- -f1 | uniq").prints("0\n700\ndigest\n");
}

#[test]
fn a_task_that_dies_is_named_and_its_report_is_redone_or_listed() {
    let (user, local) = with_reports();
    user.write(
        "fault",
        "#!/bin/sh\n[ $1 != rank0002 ] || ! mkdir died 2>/dev/null || kill -9 $TASK\n",
    );
    user.sh(&command("summary out --json --srun='-n1 -w n2'"))
        .exits(0)
        .prints(&local)
        .complains("task 0 on n2 ended before it had finished out/rank0002.nsys-rep.")
        .complains("Another step takes up the 2 reports left.");

    user.sh("rm -r out/.nsys-work-*").exits(0);
    user.write("fault", "#!/bin/sh\n[ $1 != rank0001 ] || kill -9 $TASK\n");
    let run = user.sh(&command("summary out --srun='-n2 -w n1'")).exits(1);
    super::shows(
        &run,
        &[
            "reports of 3 of 4 ranks",
            "on n1 ended while working on it. Run the command again",
        ],
    );
}

#[test]
fn what_fails_on_a_broken_node_is_done_on_another() {
    let (user, local) = with_reports();
    // Each node waits until the other has claimed a report.
    let wait = "touch $SLURMD_NODENAME; until [ -e n1 ] && [ -e n2 ]; do sleep 0.1; done";
    user.write("fault", format!("#!/bin/sh\n{wait}\n[ $SLURMD_NODENAME = n1 ] || exit 1\n[ -e slept ] || {{ touch slept; sleep 2; }}\n"));
    user.sh(&command("summary out --json --srun=-N2"))
        .exits(0)
        .prints(&local)
        .complains("but not on n2, where nothing succeeded");
}

#[test]
fn a_cancelled_step_is_not_started_again() {
    let (user, _) = with_reports();
    user.write(
        "fault",
        "#!/bin/sh\necho $SLURM_JOB_ID >job; exec sleep 600\n",
    );
    let run = user.start(&command("summary out --srun=-n1"));
    user.sh(&format!("scancel {}", user.await_line("job")))
        .exits(0);
    run.finish()
        .exits(1)
        .prints("")
        .complains("the step was cancelled")
        .never_says("Another step");
}

#[test]
fn ctrl_c_ends_the_step_and_keeps_what_is_finished() {
    let (user, local) = with_reports();
    user.write(
        "fault",
        "#!/bin/sh\n[ $1 != rank0002 ] || { echo $SLURM_JOB_ID >job; exec sleep 600; }\n",
    );
    // A shell has its background jobs ignore SIGINT, unless it does job control.
    let script = format!(
        "set -m; ({}) & echo $! >pid; wait $!",
        command("summary out --srun=-n1")
    );
    let first = user.start(&script);
    let job = user.await_line("job");
    user.sh("kill -INT $(cat pid)").exits(0);
    first
        .finish()
        .exits(130)
        .prints("")
        .never_says("ended before");
    wait_until("the step has ended", || {
        user.sh(&format!("squeue -h -j {job}")).stdout.is_empty()
    });
    user.sh("rm fault; find scratch.* out -name 'nsys-export-*' -o -name 'step-*'")
        .prints("");
    user.sh(&command("summary out --json --srun=-n1"))
        .exits(0)
        .prints(&local)
        .complains("2 to do. An earlier command has done the other 2.");
}

#[test]
fn ctrl_c_withdraws_a_job_that_still_waits() {
    let user = profiled(1);
    let name = user.folder.file_name().unwrap().display();
    let script = format!(
        "set -m; slurm-nsys summary out --srun='-J {name} --begin=now+1hour' & echo $! >pid; wait $!"
    );
    let (waiting, queue) = (user.start(&script), || {
        user.sh(&format!("squeue -h -n {name}")).stdout
    });
    wait_until("the job is queued", || !queue().is_empty());
    user.sh("kill -INT $(cat pid)").exits(0);
    waiting.finish().exits(130);
    wait_until("the job is gone", || queue().is_empty());
}

#[test]
fn the_step_is_not_profiled_inside_a_profiled_job() {
    let user = User::new();
    user.build_ranges();
    user.write(
        "batch",
        "#!/bin/sh\nsrun ./ranges 1\nslurm-nsys summary $SLURM_JOB_ID --srun\n",
    );
    user.sh(&format!(
        "sbatch --wait -n2 -o log {QUIET} --nsys-output=$PWD/nsys-%j.%s batch"
    ))
    .exits(0);
    assert_eq!(user.reported(), [0, 1]);
    let log = user.read("log");
    assert!(
        log.contains("in a Slurm step: 2 to do") && log.contains("reports of 2 of 2 ranks"),
        "{log}"
    );
}

#[test]
fn raw_captures_are_converted_by_a_step() {
    let user = User::new();
    user.build_ranges();
    user.sh(&format!(
        "srun -n3 {QUIET} --nsys-convert=later --nsys-output=out ./ranges 1"
    ))
    .exits(0);
    let reports = String::from_iter((0..3).map(|rank| format!("out/rank000{rank}.nsys-rep\n")));
    user.sh("slurm-nsys convert out --srun=-N2")
        .exits(0)
        .prints(&reports)
        .complains("in a Slurm step: 3 to do");
    assert_eq!(user.reported(), [0, 1, 2]);
    user.sh("ls -A out | grep -e qdstrm -e nsys-work")
        .prints("");
}

#[test]
fn options_that_srun_or_we_refuse_get_their_cause() {
    let user = profiled(1);
    user.sh("slurm-nsys summary out --srun='-p none'")
        .exits(1)
        .prints("")
        .complains("nvalid partition")
        .complains("check the options of --srun");
    for (options, cause) in [
        ("--nsys", "never profiled"),
        ("64", "write options of srun"),
        ("-J \"a", "quote"),
    ] {
        user.sh(&format!("slurm-nsys summary out --srun='{options}'"))
            .exits(2)
            .complains(cause);
    }
}

#[test]
fn a_local_run_that_will_be_long_gives_the_line_for_slurm_at_its_start() {
    let user = User::new();
    user.sh("mkdir 'a run'; truncate -s 2G 'a run'/{1,2,3}.nsys-rep")
        .exits(0);
    let run = user.sh("slurm-nsys summary 'a run' --jobs 1").exits(1);
    run.complains("Reading reports may take about")
        .complains("run: slurm-nsys summary --srun=-n3 'a run' --jobs 1\n");
    // One such run takes less than the 3 minutes, and two take more.
    let both = user
        .sh("truncate -s 80M 'a run'/*; slurm-nsys diff 'a run' 'a run' --jobs 1")
        .exits(1);
    assert_eq!(both.stderr.matches("--srun").count(), 1, "{both}");
    user.sh("truncate -s 20M 'a run'/*; slurm-nsys summary 'a run'")
        .exits(1)
        .never_says("--srun");
}
