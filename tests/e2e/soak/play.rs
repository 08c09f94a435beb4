//! Runs one step: starts srun, opens its window, tells the program to finish, and waits until Slurm is done with it.

use super::disturb;
use super::plan::{Disturbance, Moment, Plan, Window};
use super::processes;
use crate::support::{Output, Rank, User, names_in, wait_until};
use nix::unistd::Pid;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

/// One start of the program.
pub struct Task {
    pub rank: u32,
    pub is_first_on_its_node: bool,
}

pub struct Played {
    pub srun: Output,
    pub started: Vec<Task>,
    /// The disturbance, unless it missed.
    pub hit: Option<Disturbance>,
    /// Of `slurm-nsys start` and `stop`.
    pub orders: Vec<Output>,
}

/// A step while it runs.
pub struct Stage<'a> {
    pub plan: &'a Plan,
    pub user: &'a User,
    has_ended: AtomicBool,
    has_hit: OnceLock<bool>,
}

pub fn play(plan: &Plan, user: &User) -> Played {
    let stage = Stage {
        plan,
        user,
        has_ended: AtomicBool::new(false),
        has_hit: OnceLock::new(),
    };
    let (srun, orders) = thread::scope(|scope| {
        let srun = user.start(&format!(
            "echo $$ >srun; exec env --default-signal=INT {}",
            plan.srun()
        ));
        let conductor = scope.spawn(|| stage.conduct());
        scope.spawn(|| {
            stage.has_hit.set(
                plan.disturbance
                    .is_some_and(|planned| disturb::strike(&stage, planned)),
            )
        });
        let srun = srun.finish();
        stage.has_ended.store(true, Relaxed);
        (srun, conductor.join().unwrap())
    });
    // An srun that is killed before it has started its step leaves the allocation behind.
    if stage.hit().is_some() && stage.started().is_empty() || srun.code == 124 {
        user.sh(&format!("scancel --name={}", plan.job_name()));
    }
    wait_until("the job has left the queue", || {
        let is_gone = stage.job().is_none();
        sleep(Duration::from_millis(if is_gone { 0 } else { 300 }));
        is_gone
    });
    Played {
        srun,
        started: stage.started(),
        hit: stage.hit(),
        orders,
    }
}

impl Stage<'_> {
    fn conduct(&self) -> Vec<Output> {
        let is_victim = |rank: u32| self.hit().is_some_and(|hit| hit.rank == rank);
        self.wait("the ranks have started", || {
            let started = self.started();
            (0..self.plan.tasks)
                .all(|rank| is_victim(rank) || started.iter().any(|task| task.rank == rank))
        });
        let order = |verb: &str| {
            let job = (self.plan.window == Window::Manual && self.plan.mistake.is_none())
                .then(|| self.job())??;
            Some(self.user.sh(&format!("slurm-nsys {verb} {job}")))
        };
        let start = order("start");
        if self.plan.window == Window::AfterASecond {
            self.wait("the window is open", || {
                let ranks = self
                    .manifests()
                    .into_iter()
                    .filter(|path| path.metadata().is_ok_and(|file| file.len() > 0));
                ranks
                    .map(Rank::read)
                    .all(|rank| is_victim(rank.number() as u32) || !awaits_its_window(&rank))
            });
        }
        sleep(self.plan.work);
        if self
            .plan
            .disturbance
            .is_some_and(|planned| planned.moment != Moment::Ending)
        {
            self.wait("the blow is dealt", || self.has_hit.get().is_some());
        }
        let stop = order("stop");
        self.user.write("finish", "");
        start.into_iter().chain(stop).collect()
    }

    /// Or until srun has ended.
    pub fn wait(&self, what: &str, mut done: impl FnMut() -> bool) {
        wait_until(what, || self.has_ended.load(Relaxed) || done());
    }

    fn hit(&self) -> Option<Disturbance> {
        self.plan
            .disturbance
            .filter(|_| self.has_hit.get() == Some(&true))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.user.folder.join(name)).unwrap_or_default()
    }

    pub fn started(&self) -> Vec<Task> {
        let task = |line: &str| {
            let (rank, local) = line.strip_suffix('\n')?.split_once(' ')?;
            Some(Task {
                rank: rank.parse().ok()?,
                is_first_on_its_node: local == "0",
            })
        };
        self.read("started")
            .split_inclusive('\n')
            .filter_map(task)
            .collect()
    }

    pub fn is_told_to_finish(&self) -> bool {
        self.user.folder.join("finish").exists()
    }

    pub fn has_manifest(&self) -> bool {
        !self.manifests().is_empty()
    }

    fn manifests(&self) -> Vec<PathBuf> {
        let mut files = report_files(self.user);
        files.retain(|path| path.extension().is_some_and(|ending| ending == "json"));
        files
    }

    /// While it lives.
    pub fn srun(&self) -> Option<Pid> {
        let pid = Pid::from_raw(self.read("srun").trim().parse().ok()?);
        let is_ours =
            |process: &processes::Process| process.arguments().contains(&self.plan.job_name());
        processes::all()
            .iter()
            .any(|process| process.pid == pid && process.name == "srun" && is_ours(process))
            .then_some(pid)
    }

    pub fn job(&self) -> Option<String> {
        self.queue(&format!("--name={}", self.plan.job_name()))
            .pop()
    }

    pub fn step(&self) -> Option<String> {
        let step = format!("{}.0", self.job()?);
        self.queue("--steps").into_iter().find(|id| *id == step)
    }

    fn queue(&self, options: &str) -> Vec<String> {
        self.user
            .as_root(&format!("squeue -h -o %i {options}"))
            .exits(0)
            .stdout
            .lines()
            .map(String::from)
            .collect()
    }
}

/// All files in the folders that a step has made.
pub fn report_files(user: &User) -> Vec<PathBuf> {
    fn below(folder: &Path) -> Vec<PathBuf> {
        let paths = names_in(folder.to_str().unwrap())
            .into_iter()
            .map(|name| folder.join(name));
        paths
            .flat_map(|path| {
                if path.is_dir() {
                    below(&path)
                } else {
                    vec![path]
                }
            })
            .collect()
    }
    below(&user.folder)
        .into_iter()
        .filter(|path| path.parent() != Some(&user.folder))
        .collect()
}

/// nsys makes its raw capture when the window opens.
fn awaits_its_window(rank: &Rank) -> bool {
    let is_open = || {
        let scratch = format!("/nodes/{}{}", rank.text("node"), rank.scratch().display());
        let is_raw = |name: &String| {
            fs::metadata(format!("{scratch}/{name}")).is_ok_and(|file| file.len() > 0)
        };
        names_in(&scratch)
            .iter()
            .filter(|name| name.ends_with(".qdstrm"))
            .any(is_raw)
    };
    rank.text("outcome") == "running" && (rank.manifest["nsys"].is_null() || !is_open())
}
