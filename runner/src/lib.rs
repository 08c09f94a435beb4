//! The parts of slurm-nsys that run as the user.

pub mod answers;
pub mod children;
pub mod cli;
pub mod control;
pub mod convert;
pub mod diagnosis;
pub mod doctor;
pub mod leases;
pub mod manifest;
pub mod nsys;
pub mod parallel;
pub mod prepare;
pub mod report_file;
pub mod selftest;
pub mod summary;
pub mod sys;
pub mod task;
pub mod workload;
