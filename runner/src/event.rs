//! What the runner's other threads tell its main thread, and how a capture has ended.

use crate::sys::Ended;
use nix::unistd::Pid;
use slurm_nsys_job::manifest::Exit;
use slurm_nsys_node::control::{ControlCommand, Limit};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

pub enum Event {
    /// A child of the runner other than the program has ended.
    Exited(Pid, Exit),
    ProgramEnded {
        /// This is `None` if the shim was killed, and nsys took the program's status.
        ended: Option<Ended>,
        /// The shim, if it is alive, stays until this socket is closed.
        shim: Option<UnixStream>,
    },
    /// Collection must end, because this signal is SIGTERM or is being held back from the program.
    StopForSignal(i32),
    SentEarly(EarlySignal),
    /// The limit is near, and is reached at this time.
    TimeIsUp(Limit, Instant),
    /// The runner has received this signal, whether or not the program still runs.
    Signalled(i32),
    /// `slurm-nsys start` or `stop` has sent a command, and waits for the answer on this socket.
    Command(ControlCommand, UnixStream),
    /// The same for a stop command that is due at this time, or when the program ends.
    StopAt(Instant, UnixStream),
}

/// A signal that the program was sent while it may have had events that nsys had not saved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EarlySignal {
    /// The signal was not held back, because the program handles it.
    Handled(i32),
    /// The signal was held back for as long as any is.
    Overdue(i32),
}

/// Why collection ends before the program does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopReason {
    WindowClosed,
    StopCommand,
    Signal(i32),
    TimeIsUp(Limit),
    ScratchIsFull,
    /// Scratch is a tmpfs, and the job's memory is nearly used up.
    MemoryIsFull,
    /// The capture is about to pass this many bytes.
    TooLarge(u64),
    TooManyRanges,
}

/// Why a whole raw capture is not converted in the step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeftRaw {
    AsAsked,
    /// Slurm was about to kill the step.
    NoTime,
    NoMemory,
}

/// How a capture has ended. It decides which files are saved, and what the user is told.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CaptureEnd {
    /// How the nsys that was to write the last report ended, or `None` if it hung.
    pub nsys: Option<Exit>,
    /// nsys hung in its conversion, and a second run of the importer has succeeded.
    pub converted_again: bool,
    /// How long the program ran, or `None` if it still runs.
    pub ran_for: Option<Duration>,
    /// Why we ended collection, if we did.
    pub reason: Option<StopReason>,
    /// An `nsys stop` hung, and may have left half a report.
    pub stop_hung: bool,
    /// Whether the latest `slurm-nsys start` opened a window, or `None` if there was no such
    /// command.
    pub was_started: Option<bool>,
    /// A signal that may have cost the last events.
    pub early_signal: Option<EarlySignal>,
    pub left_raw: Option<LeftRaw>,
    /// Something has removed nsys's files.
    pub lost_scratch: bool,
}
