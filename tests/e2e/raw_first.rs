//! The raw capture is saved first, and a conversion never costs the job its status or its events.

use crate::cost::build_many;
use crate::salvage::{await_sweeper, with_importer};
use crate::support::{POLICY, Site, User};
use serde_json::json;

const N: &str = "--nsys=nvtx,osrt --nsys-sample=none";
/// The srun of Slurm 22.05 does not tell its tasks the size of an allocation that it made itself.
const SALLOC: &str = "salloc --quiet";
/// This importer spoils the file that it was given, and then seems to work for ever.
const ENDLESS: &str =
    "echo spoilt >$2; echo >converting; while :; do echo >>$report; sleep 0.2; done";

fn ranges_once_converted(user: &User, name: &str) -> u64 {
    assert_eq!(
        user.only_rank().manifest["files"],
        json!(["rank0000.qdstrm"])
    );
    user.sh("slurm-nsys convert nsys-*").exits(0);
    user.only_rank().ranges_named(name)
}

#[test]
fn later_leaves_whole_raw_captures_for_summary_and_convert() {
    let user = User::new();
    user.build_ranges();
    user.sh(&format!(
        "srun -N2 -n3 {N} --nsys-convert=later --nsys-strict --nsys-capture=nvtx:compute ./ranges 2"
    ))
    .exits(0)
    .says("saved raw")
    .never_says("no report");
    assert!(
        user.ranks()
            .iter()
            .all(|rank| rank.text("outcome") == "raw")
    );
    let summary = user.sh("slurm-nsys summary nsys-*").exits(0);
    assert!(
        summary.stdout.contains("compute") && !summary.stdout.contains("saved raw"),
        "{summary}"
    );
    user.sh("slurm-nsys convert nsys-*").exits(0);
    assert_eq!(user.reported(), [0, 1, 2]);
    assert!(
        user.ranks()
            .iter()
            .all(|rank| rank.manifest["warnings"] == json!([]))
    );
}

#[test]
fn a_kill_during_the_conversion_costs_no_event() {
    let user = User::new();
    let job = user.start(&format!(
        "srun {} ./ranges 2",
        with_importer(&user, ENDLESS)
    ));
    user.await_line("converting");
    user.sh(&format!("scancel {}.0", user.only_rank().manifest["job"]))
        .exits(0);
    job.finish().exits(137).says("after its program had ended");
    await_sweeper(&user);
    assert_eq!(ranges_once_converted(&user, "compute"), 2);
}

#[test]
fn after_scancel_the_conversion_is_given_up_within_kill_wait() {
    let user = User::new();
    let job = user.start(&format!(
        "srun {} ./ranges 2",
        with_importer(&user, ENDLESS)
    ));
    user.await_line("converting");
    user.sh(&format!("scancel {}", user.only_rank().manifest["job"]))
        .exits(0);
    job.finish()
        .says("Slurm may end the step")
        .never_says("Killed");
    assert_eq!(ranges_once_converted(&user, "compute"), 2);
}

#[test]
fn an_importer_that_hangs_gets_a_fresh_copy() {
    let user = User::new();
    let options = with_importer(&user, "mkdir once || exit 0; echo spoilt >$2; sleep 1000");
    user.sh(&format!("srun {options} ./ranges 2"))
        .exits(0)
        .never_says("incomplete");
    assert_eq!(user.only_rank().ranges_named("compute"), 2);
}

#[test]
fn a_conversion_that_would_not_fit_into_the_jobs_memory_is_given_up() {
    let user = User::new();
    build_many(&user);
    user.sh(&format!("{SALLOC} --mem=170 srun {N} ./many 600000"))
        .exits(0)
        .says("may not fit into the job's memory");
    assert_eq!(ranges_once_converted(&user, "many"), 600_000);
}

#[test]
fn wait_does_not_kill_a_rank_that_saves_its_report_but_still_kills_a_program() {
    let user = User::new();
    let options = with_importer(
        &user,
        "for second in $(seq 12); do echo >>$report; sleep 1; done; rm $report",
    );
    // Rank 1 is not profiled, and ends as soon as rank 0 has done its work.
    let program =
        "sh -c '[ $SLURM_PROCID = 1 ] || ./ranges 2 >done; until [ -s done ]; do sleep 0.1; done'";
    for srun in ["srun --wait=2", "cd /; SLURM_WAIT=2 srun --chdir=$OLDPWD"] {
        user.sh(&format!(
            "rm -rf done nsys-*; {srun} -N2 -n2 {options} --nsys-ranks=0 {program}"
        ))
        .exits(0);
        assert_eq!(user.only_rank().ranges_named("compute"), 2);
    }
    user.sh(&format!(
        "srun --wait=2 -n2 {N} sh -c '[ $SLURM_PROCID = 0 ] || sleep 1000'"
    ))
    .exits(137)
    .says("when srun's --wait ran out");
}

/// Runs `./flood` until the rank has saved something, and then prints `ran on`.
const FLOOD: &str = "sh -c './flood enough & until ls nsys-*/ | grep -qv json; do sleep 0.2; done; touch enough; wait; echo ran on'";

#[test]
fn collection_ends_before_the_capture_passes_its_largest_size() {
    let user = User::new();
    user.build("flood");
    // Each process of the polling loop takes 1 MiB of the limit.
    user.sh(&format!(
        "srun {N} --nsys-convert=later --nsys-max-size=100M {FLOOD}"
    ))
    .prints("ran on\n")
    .says("before the capture passed 100 MiB");
    let raw = user.only_rank().path.with_extension("qdstrm");
    assert!(raw.metadata().unwrap().len() < 100 << 20);
    assert!(ranges_once_converted(&user, "flood") > 10_000);
}

#[test]
fn a_scratch_in_memory_counts_against_the_jobs_memory() {
    let user = User::new();
    user.build("flood");
    user.sh(&format!(
        "TMPDIR=/dev/shm {SALLOC} --mem=150 srun {N} {FLOOD}"
    ))
    .prints("ran on\n")
    .says("is in memory, and the job's memory is nearly used up");
}

mod alone {
    use super::*;

    #[test]
    fn the_policy_gives_defaults_that_an_option_overrides() {
        let mut site = Site::alone();
        site.write(
            POLICY,
            "version = 1\n[defaults]\nconvert = 'later'\nmax_size = '20M'",
        );
        let user = User::at(&site);
        user.build("flood");
        user.sh(&format!("srun {N} {FLOOD}"))
            .says("passed 20 MiB")
            .says("saved raw");
        for option in [
            "--nsys-convert=step --nsys-max-size=none",
            "--nsys-args=--stats=true",
        ] {
            user.sh(&format!("rm -r nsys-*; srun {N} {option} true"))
                .exits(0);
            assert_eq!(user.reported(), [0]);
        }
    }
}
