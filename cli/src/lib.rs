//! The `slurm-nsys` command.

pub mod commands;
pub mod doctor;
pub mod selftest;
pub mod workload;
