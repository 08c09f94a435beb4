//! The setuid helper: it makes the few changes to a node that need root, and undoes them.
//! SECURITY.md states its boundary. Read this file, then `acquire.rs`, then `ledger/` and
//! `broker/`.

mod acquire;
mod audit;
mod broker;
mod cgroup;
mod child;
mod cli;
mod gpus;
mod ledger;
mod node;
mod privilege;
mod process;
mod slurm;
mod step;
mod sys;

use cli::Action;
use slurm_nsys_policy::decision::Subject;
use std::io::Write;
use std::process::ExitCode;

/// An error is a clause that can end a sentence.
type Result<T = ()> = std::result::Result<T, String>;

fn because<E: std::fmt::Display>(what: &str) -> impl FnOnce(E) -> String + '_ {
    move |error| format!("{what}: {error}")
}

fn main() -> ExitCode {
    sys::clear_environment();
    // The name is that of the caller's link, and root's processes are believed to be what they are
    // called.
    let _ = nix::sys::prctl::set_name(c"helper");
    process::take_over_signals();
    let (status, message) = match cli::parse(std::env::args_os()) {
        None => (2, cli::USAGE.into()),
        Some(action) => match run(action) {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => (
                1,
                format!(
                    "slurm-nsys helper: {}\n",
                    slurm_nsys_protocol::text::clean(&error, 2000)
                ),
            ),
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
        Action::Reap | Action::Restore => {
            become_root()?;
            privilege::keep_only(&[privilege::SET_PERSISTENCE])?;
            if caller.uid != 0 {
                audit::stranger(caller.uid, "only root may reap or restore");
                return Err("only root may do this".into());
            }
            undo(action == Action::Restore)
        }
    }
}

/// Sheds all that the caller could have set, and all ids by which the caller could signal us.
fn become_root() -> Result {
    privilege::check_installation()?;
    process::reset()?;
    privilege::take_root_ids()
}

fn undo(everything: bool) -> Result {
    step::remove_stale();
    let mut node = node::lock(node::LOCK_PATIENCE)?;
    ledger::settle(&mut node, everything)
}
