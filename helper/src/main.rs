//! The setuid helper makes the few changes to a node that need root, and undoes them. SECURITY.md
//! states what it must guarantee.
//!
//! Any local user can run it, so it trusts nothing that it inherits. `helper acquire` is called
//! once for each profiled task. It takes the leases that the policy grants and holds them until the
//! task is done. `helper reap` (from a timer) and `helper restore` (from an operator) undo leases,
//! and only root may use them.
//!
//! Start with [`acquire::serve`], which lists the stages of a lease in order. The other modules
//! serve it:
//!
//! - [`cli`] parses the arguments, and [`step`] finds the record of the caller's step.
//! - [`process`], [`privilege`] and [`cgroup`] isolate the helper from its caller.
//! - [`ledger`] decides which changes to make and undo, and [`node`] carries them out.
//! - [`release`] says who undoes what, and when.
//! - [`broker`] opens perf events on behalf of a task.
//! - [`child`] runs anything that might hang, [`lock`] waits for file locks, and [`audit`] logs.
//! - [`sys`] holds all `unsafe` code.

mod acquire;
mod audit;
mod broker;
mod cgroup;
mod child;
mod cli;
mod error;
mod ledger;
mod lock;
mod node;
mod privilege;
mod process;
mod release;
mod step;
mod sys;

use cli::Action;
use error::{Result, because};
use slurm_nsys_policy::decision::Subject;
use slurm_nsys_protocol::text::clean;
use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    sys::clear_environment();
    // The caller can choose our process name through a link. It must not pass for another of root's
    // processes, such as DCGM's engine.
    let _ = nix::sys::prctl::set_name(c"helper");
    process::take_over_signals();
    let outcome = cli::parse(std::env::args_os()).map(run);
    audit::flush_before_exit();
    let (status, message) = match outcome {
        None => (2, cli::USAGE.into()),
        Some(Ok(())) => return ExitCode::SUCCESS,
        Some(Err(error)) => (1, format!("slurm-nsys helper: {}\n", clean(&error, 2000))),
    };
    // No lock is held here, so a caller who does not read stalls only this process.
    let _ = std::io::stderr().write_all(message.as_bytes());
    ExitCode::from(status)
}

fn run(action: Action) -> Result {
    sys::close_descriptors_but(&[]).map_err(because("cannot close inherited descriptors"))?;
    let caller = Subject::caller().map_err(because("cannot tell who calls"))?;
    match action {
        Action::Acquire(claims) => acquire::serve(&caller, &claims),
        Action::Reap => become_root_for(&caller).and_then(|()| release::reap()),
        Action::Restore => become_root_for(&caller).and_then(|()| release::restore()),
    }
}

/// Prepares for a command that only root may give. Anyone else loses all privilege at once.
fn become_root_for(caller: &Subject) -> Result {
    if caller.uid != 0 {
        privilege::return_to(caller.uid)?;
        audit::refuse_unknown_caller(caller.uid, "only root may reap or restore");
        return Err("only root may do this".into());
    }
    process::become_root()?;
    privilege::keep_only(&[privilege::SET_PERSISTENCE])
}
