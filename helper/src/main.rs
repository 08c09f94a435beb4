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
    let (status, message) = match cli::parse(std::env::args_os()) {
        None => (2, cli::USAGE.into()),
        Some(action) => match run(action) {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => (1, format!("slurm-nsys helper: {}\n", clean(&error, 2000))),
        },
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
        Action::Reap => undo(&caller, false),
        Action::Restore => undo(&caller, true),
    }
}

/// Runs `helper reap`, or `helper restore` if `everything` is set.
fn undo(caller: &Subject, everything: bool) -> Result {
    process::become_root()?;
    privilege::keep_only(&[privilege::SET_PERSISTENCE])?;
    if caller.uid != 0 {
        audit::refuse_unknown_caller(caller.uid, "only root may reap or restore");
        return Err("only root may do this".into());
    }
    step::remove_stale();
    let mut node = node::lock(node::LOCK_TIMEOUT)?;
    ledger::undo_unneeded(&mut node, everything)
}
