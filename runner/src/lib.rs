//! The parts of slurm-nsys that run as the user.

pub mod answers;
pub mod cli;
pub mod control;
pub mod diagnosis;
pub mod doctor;
pub mod leases;
pub mod manifest;
pub mod nsys;
pub mod prepare;
pub mod summary;
pub mod sys;
pub mod task;
