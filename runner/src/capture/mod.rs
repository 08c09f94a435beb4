//! Decides when collection starts and stops, and follows nsys and the program to their ends.
//!
//! All decisions are made by [`machine`], a state machine that does no I/O and reads no clock.
//! [`driver`] gives it the events of the runner's other threads, and carries out its actions. Two
//! of those threads are here: [`listener`] takes start and stop commands, which [`relay`] sends,
//! and [`time_limit`] warns of the step's end.

pub mod driver;
pub mod listener;
pub mod machine;
mod observer;
pub mod relay;
mod squeue;
pub mod time_limit;
mod timed_window;
