//! Plays a capture on a fake clock, against a fake nsys.

use crate::capture::machine::{Action, Input, Machine, NsysCommand, Observer, Terms};
use crate::event::CaptureEnd;
use crate::watchdog::Activity;
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_job::request::Request;
use slurm_nsys_protocol::capture::{Convert, MaxSize};
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub const OK: Exit = Exit::Code(0);
pub const TERMS: Terms = Terms {
    ranks_on_node: 1,
    convert: Convert::Step,
    max_size: MaxSize::NONE,
};
/// Tests name their clients.
pub type Client = &'static str;

/// What the observer sees. A test changes it between two calls of [`Simulation::until`].
#[derive(Default)]
pub struct FakeNsys {
    pub has_raw_capture: bool,
    pub result_files: usize,
    pub unconverted: Vec<PathBuf>,
    pub half_converted: Option<PathBuf>,
    pub has_lost_scratch: bool,
    pub free_bytes: u64,
    pub is_in_memory: bool,
    pub free_memory: u64,
    pub captured_bytes: u64,
    pub is_busy: bool,
    /// The files in scratch grow by a byte in each second.
    pub makes_progress: bool,
    seconds: u64,
}

impl Observer for FakeNsys {
    fn has_raw_capture(&self) -> bool {
        self.has_raw_capture
    }

    fn result_files(&self) -> usize {
        self.result_files
    }

    fn finished_captures(&self) -> u32 {
        self.result_files as u32
    }

    fn unconverted(&self) -> Vec<PathBuf> {
        self.unconverted.clone()
    }

    fn half_converted(&self) -> Option<PathBuf> {
        self.half_converted.clone()
    }

    fn has_lost_scratch(&self) -> bool {
        self.has_lost_scratch
    }

    fn is_scratch_in_memory(&self) -> bool {
        self.is_in_memory
    }

    fn free_memory(&self, _: u64) -> u64 {
        self.free_memory
    }

    fn free_bytes(&self) -> u64 {
        self.free_bytes
    }

    fn captured_bytes(&self) -> u64 {
        self.captured_bytes
    }

    fn activity(&self) -> Activity {
        Activity {
            bytes: if self.makes_progress { self.seconds } else { 0 },
            busy: self.is_busy,
            ..Activity::default()
        }
    }
}

pub struct Simulation {
    pub machine: Machine<Client>,
    pub nsys: FakeNsys,
    /// If this is set, each command ends at once in this way. Otherwise it runs until the test ends
    /// it.
    pub commands_exit: Option<Exit>,
    start: Instant,
    elapsed: Duration,
    next_step: Duration,
    inputs: Vec<Input<Client>>,
    /// Each action, with the second in which it was taken.
    log: Vec<(u64, Action<Client>)>,
}

impl Simulation {
    /// Starts a program under `--nsys-capture=CAPTURE`. Only with `all` is a window open from the
    /// start.
    pub fn new(capture: &str) -> Simulation {
        Simulation::under(capture, TERMS)
    }

    pub fn under(capture: &str, terms: Terms) -> Simulation {
        let request = Request {
            capture: capture.parse().unwrap(),
            ..Request::default()
        };
        let start = Instant::now();
        Simulation {
            machine: Machine::new(&request, terms, start),
            nsys: FakeNsys {
                has_raw_capture: capture == "all",
                free_bytes: 1 << 40,
                free_memory: 1 << 40,
                ..FakeNsys::default()
            },
            commands_exit: None,
            start,
            elapsed: Duration::ZERO,
            next_step: Duration::ZERO,
            inputs: Vec::new(),
            log: Vec::new(),
        }
    }

    /// Lets time pass until this second, in the steps that the machine asks for.
    pub fn until(&mut self, second: u64) -> &mut Self {
        let end = Duration::from_secs(second);
        let mut steps_without_time = 0;
        while !self.machine.is_done() && (self.next_step <= end || !self.inputs.is_empty()) {
            if self.inputs.is_empty() && self.next_step > self.elapsed {
                self.elapsed = self.next_step;
                steps_without_time = 0;
            }
            steps_without_time += 1;
            assert!(steps_without_time < 100, "the machine spins");
            self.step();
        }
        self.elapsed = end;
        self
    }

    fn step(&mut self) {
        self.nsys.seconds = self.elapsed.as_secs();
        let inputs = std::mem::take(&mut self.inputs);
        let step = self
            .machine
            .step(inputs, self.start + self.elapsed, &self.nsys);
        self.next_step = self.elapsed + step.wait;
        for action in step.actions {
            if let (Action::Run(_), Some(exit)) = (&action, self.commands_exit) {
                self.inputs.push(Input::CommandExited(exit));
            }
            self.log.push((self.elapsed.as_secs(), action));
        }
    }

    pub fn instant(&self, second: u64) -> Instant {
        self.start + Duration::from_secs(second)
    }

    /// Lets the input arrive at this second.
    pub fn at(&mut self, second: u64, input: Input<Client>) -> &mut Self {
        self.until(second).inputs.push(input);
        self.until(second)
    }

    /// Returns the seconds at which the machine has taken this action.
    pub fn times_of(&self, wanted: Action<Client>) -> Vec<u64> {
        self.log
            .iter()
            .filter(|(_, action)| *action == wanted)
            .map(|(second, _)| *second)
            .collect()
    }

    pub fn stops(&self) -> Vec<u64> {
        self.times_of(Action::Run(NsysCommand::Stop))
    }

    /// Returns when and how the capture has ended, which it must have done exactly once.
    pub fn end(&self) -> (u64, CaptureEnd) {
        let ends = self.log.iter().filter_map(|(second, action)| match action {
            Action::Finish(end) => Some((*second, *end)),
            _ => None,
        });
        let ends: Vec<_> = ends.collect();
        assert_eq!(ends.len(), 1, "{:?}", self.log);
        ends[0]
    }
}
