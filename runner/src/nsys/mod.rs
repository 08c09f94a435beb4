//! What we know about nsys: where it is, what an install can do, and what to ask of it.

pub mod fit;
pub mod help;
pub mod install;
pub mod julia;
pub mod libcuda;
pub mod metrics;
pub mod mpi;
pub mod plan;
pub mod secrets;
