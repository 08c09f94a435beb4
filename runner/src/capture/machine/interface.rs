//! What goes into the state machine, and what comes out of it.
//!
//! `C` stands for a client that waits for the answer to a start or stop command. The driver uses
//! its socket.

use crate::event::{CaptureEnd, EarlySignal, StopReason};
use crate::watchdog::Activity;
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_node::control::ControlCommand;
use slurm_nsys_protocol::capture::{Convert, MaxSize};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// What applies to a capture besides the user's request, or in place of what that leaves open.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The number of profiled ranks on this node, which share its disk and the job's memory.
    pub ranks_on_node: u32,
    pub convert: Convert,
    pub max_size: MaxSize,
}

#[derive(Debug)]
pub enum Input<C> {
    /// The status is `None` if it was lost.
    ProgramEnded(Option<Exit>),
    /// `nsys profile` has ended.
    NsysExited(Exit),
    /// The latest [`NsysCommand`] has ended, or could not be started.
    CommandExited(Exit),
    MustStop(StopReason),
    /// Slurm may end the step at this time.
    MayBeKilledAt(Instant),
    SignalSentEarly(EarlySignal),
    Control(ControlCommand, C),
}

/// Looks at nsys's scratch directory and processes, and changes nothing.
pub trait Observer {
    /// nsys has a raw capture from the start of a window until that window's report is written.
    fn has_raw_capture(&self) -> bool;
    /// Counts the files of any kind that nsys has started to write as results.
    fn result_files(&self) -> usize;
    /// Counts the reports and raw captures among those files.
    fn finished_captures(&self) -> u32;
    /// Lists the raw captures that [`Action::Secure`] has found, and that await their conversion.
    fn unconverted(&self) -> Vec<PathBuf>;
    /// Returns nsys's only capture, if nsys has finished that capture but not its conversion.
    fn half_converted(&self) -> Option<PathBuf>;
    fn has_lost_scratch(&self) -> bool;
    fn free_bytes(&self) -> u64;
    fn is_scratch_in_memory(&self) -> bool;
    /// Returns how much more memory the job may use on this node, on which it has this many ranks.
    fn free_memory(&self, ranks: u64) -> u64;
    /// Measures what nsys has collected and not yet turned into a report.
    fn captured_bytes(&self) -> u64;
    fn activity(&self) -> Activity;
}

#[derive(Debug)]
pub struct Transition<C> {
    /// The driver carries these out in order.
    pub actions: Vec<Action<C>>,
    /// The next step is due after this long, or at the next event if that comes sooner.
    pub wait: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Action<C> {
    /// The driver answers this with [`Input::CommandExited`].
    Run(NsysCommand),
    KillCommand,
    /// Kills all processes of nsys, and the shim.
    KillNsys,
    /// Keeps new processes of the program from loading nsys, while its agent still lives.
    StopPreloading,
    /// Also keeps NVTX and CUDA from finding nsys, whose agent has gone.
    DisableInjection,
    /// Lets the shim exit, which makes nsys write its report.
    ReleaseShim,
    ReleaseLeases,
    /// Saves the raw captures that nsys has finished, so that no kill can lose them.
    Secure,
    /// Puts the report in the raw capture's place if the importer has succeeded, and else removes
    /// any half of a report.
    FinishImport {
        raw: PathBuf,
        succeeded: bool,
    },
    /// Saves the results of one manual window, and tells the client their paths.
    SaveWindow(C),
    Answer(C, Answer),
    WarnWindowNotClosed,
    /// Nothing more will be written. The results must be saved before the next step.
    Finish(CaptureEnd),
}

#[derive(Clone, Debug, PartialEq)]
pub enum NsysCommand {
    Start,
    Stop,
    /// Runs the importer on this raw capture.
    Import(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Started,
    /// The paths of all of the rank's reports.
    Reports,
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    NotManual,
    WindowNotOpenYet,
    NotCollecting,
    NsysDidNotStart,
    NsysDidNotStop,
    CaptureHasEnded,
}
