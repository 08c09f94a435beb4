//! One job's helper is stuck in a command, with its lock. Another user's step, which needs only a
//! broker, runs meanwhile.

use crate::support::{ACQUIRE, GpuNode, HELPER, Step, User, mean_ratio, wait_until};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

const POLICY: &str = "version = 1
dcgm.stop_units = ['nvidia-dcgm-exporter.service']
[[rule]]
groups = ['profilers']
persistenced = true
dcgm_pause = 'always'
[[rule]]
perf_job_level = 2
";

/// The calls that the helper makes under a lock, and whether it is stuck in them during the undo.
pub const CASES: [(&str, bool); 8] = [
    ("systemctl-show", false),
    ("systemctl-start", false),
    ("systemctl-stop", false),
    ("nvml-set", false),
    ("dcgmi-pause", false),
    ("dcgmi-resume", true),
    ("systemctl-start", true),
    ("nvml-set", true),
];

struct Scene {
    step: Step,
    other: User,
    node: GpuNode,
}

impl Scene {
    fn new() -> Scene {
        let node = GpuNode::new(POLICY);
        node.set("no-persistence-mode", "");
        let step = Step::with(&node, "--nsys-gpu-metrics --nsys-use=/none");
        Scene {
            step,
            other: User::named(&node.site, "user2"),
            node,
        }
    }

    /// Runs the other user's step, and returns the seconds until its last rank had started.
    fn run_other(&self) -> f64 {
        let began = Instant::now();
        let step = self.other.start(
            "rm -rf nsys-* up*; srun -w n1 -O -n2 --nsys=nvtx  sh -c 'echo >up$SLURM_PROCID'",
        );
        let seconds = std::thread::scope(|scope| {
            let step = scope.spawn(|| step.finish().exits(0));
            wait_until("it has started", || {
                step.is_finished()
                    || ["up0", "up1"]
                        .iter()
                        .all(|name| self.other.folder.join(name).exists())
            });
            began.elapsed().as_secs_f64()
        });
        for rank in self.other.ranks() {
            assert_eq!(rank.manifest["granted"]["leases"][0], "perf_job_level:2");
        }
        self.other.sh("rm up*").exits(0);
        seconds
    }

    fn run_other_beside(&self, (command, in_undo): (&str, bool)) -> f64 {
        let node = &self.node;
        let hold = || {
            node.set(&format!("seen/{command}"), "");
            node.set(&format!("faults/{command}"), "hold");
        };
        if !in_undo {
            hold();
        }
        let mut call = self.step.call(0, ACQUIRE);
        if in_undo {
            call.reply();
            hold();
            call.let_go();
        }
        wait_until("it is stuck", || {
            node.get(&format!("seen/{command}")).contains("PPid")
        });
        // A helper that is stopped never gives up, so a step that waited for it would fail.
        let helper = &node.seen(command, "PPid")[0];
        node.site.sh(&format!("kill -STOP {helper}")).exits(0);
        let seconds = catch_unwind(AssertUnwindSafe(|| self.run_other()));
        node.clear_faults();
        node.site.sh(&format!("kill -CONT {helper}")).exits(0);
        let seconds = seconds.unwrap();
        call.end();
        // This stands in for the timer, since the command may have run out of time meanwhile.
        node.as_operator(&format!("{HELPER} reap")).exits(0);
        node.assert_unchanged();
        seconds
    }
}

pub fn each_command() {
    let scene = Scene::new();
    for case in CASES {
        scene.run_other_beside(case);
    }
}

mod benchmark {
    use super::*;

    #[test]
    fn a_start_beside_each_stuck_command() {
        let scene = Scene::new();
        for case @ (command, in_undo) in CASES {
            let ratio =
                mean_ratio((0..5).map(|_| (scene.run_other_beside(case), scene.run_other())));
            println!(
                "\nstart beside a stuck {command}{}: {ratio}",
                if in_undo { " in the undo" } else { "" }
            );
        }
    }
}
