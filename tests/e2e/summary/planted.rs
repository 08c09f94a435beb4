//! Runs real programs in which one worker may lose time, and reads whom the summary blames.

use super::{json, list};
use crate::support::User;
use serde_json::Value;
use std::sync::atomic::{AtomicU32, Ordering};

#[derive(Clone, Copy, Debug)]
pub enum Program {
    /// `straggler.c` with this pattern, with or without its ranges.
    Mpi(&'static str, bool),
    /// The same under mpirun, with one Slurm task for all ranks.
    Mpirun,
    /// `ddp.py` with one task for each worker. It loses its time in this range.
    Ddp(&'static str),
    /// The same with one task on each node.
    Torchrun(&'static str),
}

#[derive(Clone, Debug)]
pub struct Run {
    pub program: Program,
    pub workers: u32,
    pub iterations: u32,
    pub work_ms: u32,
    pub slow: u32,
    pub lost_ms: u32,
    /// If this is empty, the slow worker loses its time in each iteration.
    pub stalls: Vec<u32>,
}

impl Run {
    pub fn new(program: Program, slow: u32, lost_ms: u32, stalls: &[u32]) -> Run {
        Run {
            program,
            workers: 4,
            iterations: 16,
            work_ms: 60,
            slow,
            lost_ms,
            stalls: stalls.into(),
        }
    }

    /// Profiles the program into `./out` with these further options, and returns its summary.
    pub fn summarise(&self, user: &User, options: &str) -> Value {
        static NEXT_PORT: AtomicU32 = AtomicU32::new(29500);
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let Run {
            workers,
            iterations,
            work_ms,
            slow,
            lost_ms,
            ..
        } = self;
        let stalls = Vec::from_iter(self.stalls.iter().map(u32::to_string)).join(" ");
        let (fault, srun) = (
            format!("{iterations} {work_ms} {slow} {lost_ms} {stalls}"),
            format!("srun --nsys-sample=none --nsys-output=out {options}"),
        );
        user.write("straggler.c", include_str!("../../programs/straggler.c"));
        user.write("ddp.py", include_str!("../../programs/ddp.py"));
        let build = "[ -e straggler ] || mpicc -I/opt/nsys/target-linux-x64/nvtx/include -o straggler straggler.c -ldl;";
        let gloo = format!(
            "export GLOO_SOCKET_IFNAME=lo MASTER_ADDR=127.0.0.1 MASTER_PORT={port} PATH=/opt/torch/bin:$PATH;"
        );
        let script = match self.program {
            Program::Mpi(pattern, has_ranges) => format!(
                "{build} {srun} -N2 -n{workers} --mpi=pmi2 --nsys=mpi ./straggler {pattern} {} {fault}",
                u8::from(has_ranges)
            ),
            Program::Mpirun => format!(
                "{build} {srun} --nsys=mpi --nsys-args=--mpi-impl=mpich mpirun -launcher fork -hosts localhost -n {workers} ./straggler halo 1 {fault}"
            ),
            Program::Ddp(phase) => {
                format!("{gloo} {srun} -N2 -n{workers} --nsys=nvtx python ddp.py {phase} {fault}")
            }
            Program::Torchrun(phase) => format!(
                "{gloo} {srun} -N2 --nsys=nvtx sh -c 'exec python -m torch.distributed.run --nnodes=2 --nproc-per-node={} --node-rank=$SLURM_NODEID --master-addr=127.0.0.1 --master-port={port} ddp.py {phase} {fault}'",
                workers / 2
            ),
        };
        user.sh(&format!("set -e; rm -rf out; {script}")).exits(0);
        json(user, "out", 0)
    }

    /// Tells whether a row of the summary's `workers` is the slow one.
    pub fn is_slow(&self, user: &User, worker: &Value) -> bool {
        match self.program {
            Program::Mpi(..) => worker["rank"] == self.slow,
            Program::Mpirun => worker["mpi_rank"] == self.slow,
            Program::Ddp(_) | Program::Torchrun(_) => {
                worker["pid"].as_u64() == user.read(&format!("pid.{}", self.slow)).parse().ok()
            }
        }
    }

    /// Fails unless the first finding that blames a worker blames the slow one, and returns it.
    #[track_caller]
    pub fn is_found<'a>(&self, user: &User, summary: &'a Value) -> &'a Value {
        let is_right = blamed(summary)
            .first()
            .is_some_and(|worker| self.is_slow(user, worker));
        assert!(
            is_right,
            "{self:?}: {} {}",
            summary["findings"], summary["workers"]
        );
        assert_eq!(
            list(&summary["workers"]).len(),
            self.workers as usize,
            "{}",
            summary["workers"]
        );
        list(&summary["findings"])
            .iter()
            .find(|finding| !finding["rank_index"].is_null())
            .unwrap()
    }

    /// Fails if a worker is blamed in two runs. In one, a busy machine may really have stalled it.
    #[track_caller]
    pub fn blames_nobody(&self, user: &User) {
        let is_clean =
            |summary: Value| blamed(&summary).is_empty() && list(&summary["warnings"]).is_empty();
        assert!(
            (0..2).any(|_| is_clean(self.summarise(user, ""))),
            "{self:?}"
        );
    }
}

/// Returns the workers that the findings blame, those of the first finding first.
pub fn blamed(summary: &Value) -> Vec<&Value> {
    let indexes = list(&summary["findings"])
        .iter()
        .flat_map(|finding| list(&finding["worker_indexes"]));
    indexes
        .map(|index| &summary["workers"][index.as_u64().unwrap() as usize])
        .collect()
}
