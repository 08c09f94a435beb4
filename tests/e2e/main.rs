//! End-to-end tests. They run as root inside `tests/cluster`: see docs/testing.md.

mod support;

mod at_the_limit;
mod bad_input;
mod batch;
mod broker;
mod conda;
mod containers;
mod control;
mod convert;
mod cost;
mod cuda;
mod doctor;
mod environment;
mod faults;
mod kit;
mod launch;
mod mpi;
mod packaged;
mod privileged;
mod reports;
mod salvage;
mod same_job;
mod selftest;
mod signals;
mod site;
mod smoke;
mod soak;
mod summary;
mod terminal;
mod vm;
mod window;
mod without_slurm;
