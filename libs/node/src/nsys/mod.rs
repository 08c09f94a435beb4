//! What we know about nsys.
//!
//! [`install`] chooses one, [`help`] reads which flags it has, and [`plan`] turns a request into
//! those flags. [`report_file`] recognises its files. [`environment`] gives nsys its own variables.
//! [`masking`] keeps secrets out of what is said about a run.
//! The other modules each foresee one way in which a profile can go wrong, and return a notice
//! about it. None of them runs nsys.

pub mod compat;
pub mod environment;
pub mod help;
pub mod install;
pub mod julia;
pub mod libcuda;
pub mod masking;
pub mod metrics;
pub mod mpi;
pub mod plan;
mod python;
pub mod rejected;
pub mod report_file;
pub mod secrets;
