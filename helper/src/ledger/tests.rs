//! Runs the ledger in seeded random sequences against a model of a node, in which any call can fail
//! and the helper can be killed at any point.

use super::*;
use crate::error::Result;
use slurm_nsys_policy::decision::{JobFacts, Subject, decide};
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::lease::{Entry, Fact, Who};
use slurm_nsys_protocol::reply::Reply;
use slurm_nsys_protocol::resources::Resources;
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::collections::BTreeSet;

const POLICY: &str = "version = 1
dcgm.stop_units = ['exporter', 'idle', 'dependent']
persistenced.unit = 'daemon'
[[rule]]
persistenced = true
dcgm_pause = 'always'
gpu_counters = 'always'
perf_node_level = 0";

/// What an operator can see.
#[derive(Clone, Debug, PartialEq)]
struct State {
    level: ParanoidLevel,
    paused: bool,
    running: BTreeSet<String>,
    modes_on: BTreeSet<String>,
    /// The uids that may read the counters.
    readers: BTreeSet<String>,
}

struct Model {
    state: State,
    entries: Vec<Entry>,
    live: Vec<Entry>,
    has_other_jobs: bool,
    starts: u32,
    pauses: u32,
    random: fastrand::Rng,
    /// The percentage of calls that fail.
    failures: u32,
    /// How many calls are left before the helper is killed. After that no call has an effect.
    calls_left: u32,
}

impl Model {
    fn new(seed: u64) -> Model {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut some_of = |names: &[&str]| {
            names
                .iter()
                .filter(|_| random.bool())
                .map(|name| name.to_string())
                .collect()
        };
        let (readers, running, modes_on) = (
            some_of(&["1"]),
            some_of(&["exporter", "dependent", "daemon"]),
            some_of(&["0", "1"]),
        );
        let state = State {
            level: ParanoidLevel(random.i32(1..=4)),
            paused: false,
            running,
            modes_on,
            readers,
        };
        Model {
            state,
            entries: Vec::new(),
            live: Vec::new(),
            has_other_jobs: false,
            starts: 0,
            pauses: 0,
            random,
            failures: 0,
            calls_left: u32::MAX,
        }
    }

    /// A call that fails may have had its effect.
    fn call<T>(&mut self, effect: impl FnOnce(&mut Model) -> T) -> Result<T> {
        self.calls_left = self.calls_left.checked_sub(1).ok_or("killed")?;
        let fails = self.random.u32(..100) < self.failures;
        let result = (!fails || self.random.bool()).then(|| effect(self));
        result.filter(|_| !fails).ok_or("failed".into())
    }

    fn acquire(&mut self, task: u32, wanted: Resources) -> Reply {
        let (policy, subject) = (
            Policy::parse(POLICY).unwrap(),
            Subject {
                uid: 1,
                gids: Vec::new(),
                host: "n".into(),
            },
        );
        let job = Ok(JobFacts {
            account: String::new(),
            partition: String::new(),
            exclusive: true,
        });
        let grant = decide(&policy, &subject, &job, wanted).grant;
        let who = Who {
            job: 1,
            step: "0".into(),
            task,
            uid: task % 3,
            user: "u".into(),
        };
        let holder = Entry {
            who,
            fact: Fact::Holder {
                resources: wanted,
                record: String::new(),
                until: None,
            },
        };
        let mut reply = Reply::default();
        if self.add(&holder).is_ok() {
            self.live.push(holder.clone());
            for lane in Lane::all_for(wanted) {
                let gpus = [(task % 2).to_string()];
                let taken = take(
                    self,
                    lane,
                    &holder,
                    &grant,
                    &policy,
                    &gpus,
                    &mut reply.notes,
                );
                reply.error = reply.error.or(taken.err());
            }
            self.live
                .retain(|live| self.calls_left > 0 || *live != holder);
        }
        reply
    }

    fn random_step(&mut self, task: u32) {
        if self.live.is_empty() || self.random.u32(..5) < 2 {
            let perf = self
                .random
                .bool()
                .then(|| ParanoidLevel(self.random.i32(0..=2)));
            let wanted = Resources {
                persistence: self.random.bool(),
                dcgm: self.random.bool(),
                counters: self.random.bool(),
                perf,
                job_perf: None,
            };
            self.acquire(task, wanted);
        } else {
            self.live.swap_remove(self.random.usize(..self.live.len()));
            for lane in Lane::ALL {
                let _ = undo_unneeded(self, lane, None);
            }
        }
    }

    /// Ends all holders, and undoes all that can be undone.
    fn restore(&mut self) {
        self.live.clear();
        self.entries.retain(|entry| Lane::of(&entry.fact).is_some());
        for lane in Lane::ALL {
            undo_unneeded(self, lane, None).unwrap();
        }
    }
}

fn set(members: &mut BTreeSet<String>, name: &str, is_member: bool) {
    members.retain(|member| member != name);
    members.extend(is_member.then(|| name.into()));
}

impl Node for Model {
    fn entries(&mut self) -> Result<Vec<Entry>> {
        self.random.shuffle(&mut self.entries);
        self.call(|model| model.entries.clone())
    }

    fn add(&mut self, entry: &Entry) -> Result {
        self.call(|model| {
            model.entries.retain(|other| other != entry);
            model.entries.push(entry.clone());
        })
    }

    fn remove(&mut self, entry: &Entry) -> Result {
        self.call(|model| model.entries.retain(|other| other != entry))
    }

    fn is_live_holder(&mut self, entry: &Entry) -> bool {
        self.live.contains(entry)
    }

    fn log(&mut self, _: &str, _: &Who, _: &str, _: &str) {}

    fn perf_level(&mut self) -> Result<ParanoidLevel> {
        self.call(|model| model.state.level)
    }

    fn set_perf_level(&mut self, level: ParanoidLevel) -> Result {
        self.call(|model| model.state.level = level)
    }

    fn has_program(&mut self, _: &str) -> bool {
        true
    }

    fn set_dcgm_paused(&mut self, _: &str, _: &str, paused: bool) -> Dcgm {
        self.pauses += u32::from(paused);
        self.call(|model| model.state.paused = paused)
            .map_or_else(Dcgm::Unknown, |()| Dcgm::Done)
    }

    fn unit(&mut self, unit: &str) -> Result<UnitState> {
        self.call(|model| UnitState {
            can_start: true,
            is_active: model.state.running.contains(unit),
            run: model.starts.to_string(),
        })
    }

    fn set_unit_running(&mut self, unit: &str, running: bool) -> Result {
        self.call(|model| {
            model.starts += u32::from(running && unit == "daemon");
            set(&mut model.state.running, unit, running);
            if unit == "exporter" && !running {
                set(&mut model.state.running, "dependent", false);
            }
        })
    }

    fn modes_off(&mut self, _: &str, gpus: &[String]) -> Result<Vec<String>> {
        self.call(|model| {
            gpus.iter()
                .filter(|gpu| !model.state.modes_on.contains(*gpu))
                .cloned()
                .collect()
        })
    }

    fn set_mode(&mut self, _: &str, gpu: &str, on: bool) -> Result {
        self.call(|model| set(&mut model.state.modes_on, gpu, on))
    }

    fn counters(&mut self, uid: u32) -> Result<(String, bool)> {
        self.call(|model| {
            (
                "device".into(),
                model.state.readers.contains(&uid.to_string()),
            )
        })
    }

    fn set_counters_open(&mut self, _: &str, uid: u32, open: bool) -> Result {
        self.call(|model| set(&mut model.state.readers, &uid.to_string(), open))
    }

    fn has_other_jobs(&mut self, _: u32) -> bool {
        self.has_other_jobs
    }
}

#[test]
fn whatever_fails_or_is_killed_one_clean_pass_restores_the_node() {
    for seed in 0..3000 {
        let mut model = Model::new(seed);
        let before = model.state.clone();
        for task in 0..30 {
            model.failures = [0, 0, 10, 30][model.random.usize(..4)];
            model.calls_left = model.random.u32(..60);
            model.has_other_jobs = model.random.bool();
            model.random_step(task);
        }
        (model.failures, model.calls_left, model.has_other_jobs) = (0, u32::MAX, false);
        model.restore();
        assert_eq!(
            (model.state, model.entries),
            (before, Vec::new()),
            "seed {seed}"
        );
    }
}

#[test]
fn the_node_always_is_what_its_holders_need_and_no_more() {
    for seed in 0..1000 {
        let mut model = Model::new(seed);
        let before = model.state.clone();
        for task in 0..30 {
            let (pauses, was_paused) = (model.pauses, model.state.paused);
            model.random_step(task);
            let mut expected = before.clone();
            for holder in &model.live {
                let Fact::Holder { resources, .. } = holder.fact else {
                    unreachable!()
                };
                expected.level = expected.level.min(resources.perf.unwrap_or(expected.level));
                expected.paused |= resources.dcgm;
                expected
                    .readers
                    .extend(resources.counters.then(|| holder.who.uid.to_string()));
                assert!(
                    !resources.persistence
                        || model
                            .state
                            .modes_on
                            .contains(&(holder.who.task % 2).to_string()),
                    "seed {seed}"
                );
            }
            assert_eq!(
                (model.state.level, model.state.paused, &model.state.readers),
                (expected.level, expected.paused, &expected.readers),
                "seed {seed}"
            );
            assert_eq!(
                model.pauses - pauses,
                u32::from(model.state.paused && !was_paused),
                "seed {seed}"
            );
            assert!(
                Lane::ALL
                    .iter()
                    .all(|lane| first_due(&model.entries, *lane, |entry| model
                        .live
                        .contains(entry))
                    .is_none()),
                "seed {seed}"
            );
            assert!(
                !model.live.is_empty() || model.state == before,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn what_an_operator_changed_meanwhile_stays() {
    let mut model = Model::new(0);
    model.state = State {
        level: ParanoidLevel(3),
        paused: false,
        running: BTreeSet::new(),
        modes_on: BTreeSet::new(),
        readers: BTreeSet::new(),
    };
    let reply = model.acquire(
        0,
        Resources {
            persistence: true,
            perf: Some(ParanoidLevel(1)),
            ..Resources::default()
        },
    );
    assert_eq!(
        (reply, model.state.level),
        (Reply::default(), ParanoidLevel(1))
    );
    model.state.level = ParanoidLevel(2);
    model.set_unit_running("daemon", true).unwrap();
    model.restore();
    assert_eq!(
        (
            model.state.level,
            model.state.running.len(),
            model.entries.len()
        ),
        (ParanoidLevel(2), 1, 0)
    );
}
