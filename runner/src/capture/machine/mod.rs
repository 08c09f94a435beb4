//! The state machine of one rank's capture.
//!
//! [`Machine::step`] takes events and the time, and returns actions. It starts no process, writes
//! no file and reads no clock. What it needs to know about nsys's files, it asks of an
//! [`Observer`]. So the tests can play hours of a hanging nsys in a moment.
//!
//! ```text
//!                  slurm-nsys start                slurm-nsys stop, manual capture
//! OpeningWindow <------------------> Collecting -----> ClosingWindow --> ConvertingWindow
//!                                     |   |   ^---------------'------------------'
//!       the program or nsys has ended |   | a reason to stop
//!                                     v   v
//!                           Finishing <-- Stopping (back to Collecting if nsys refuses)
//!                                v
//!      AwaitingStop --> Converting --> ConvertingAgain --> Saved --> CleaningUp --> Done
//! ```
//!
//! Start at `step.rs`. `state.rs` has the data, and takes note of events. `collecting.rs` has the
//! transitions while the program runs under nsys, and `finishing.rs` those from `Finishing` on.
//! `imports.rs` decides whether a raw capture is converted.

mod collecting;
mod commands;
mod disk_space;
mod finishing;
mod imports;
mod interface;
mod size_limit;
mod state;
mod step;
#[cfg(test)]
mod tests;

pub use interface::{Action, Answer, Input, NsysCommand, Observer, Refusal, Terms};
pub use state::Machine;
