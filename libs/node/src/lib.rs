//! x

pub mod child;
pub mod control;
pub mod files;
pub mod gpu;
pub mod leases;
pub mod nsys;
pub mod paths;
pub mod probe_cache;
pub mod procfs;
pub mod scratch;
pub mod sys;
