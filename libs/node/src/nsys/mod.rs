//! x

pub mod compat;
pub mod environment;
pub mod help;
pub mod install;
pub mod julia;
pub mod libcuda;
pub mod metrics;
pub mod mpi;
pub mod plan;
pub mod report_file;
pub mod secrets;
