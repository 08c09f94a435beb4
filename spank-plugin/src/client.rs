//! The plugin inside srun, sbatch and salloc, where it runs as the user.

use crate::{options, sys};
use slurm_nsys_job::injection;
use slurm_nsys_job::request::Request;
use slurm_nsys_protocol::options::{Opt, RawOptions};
use slurm_nsys_protocol::text::say;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, fs};

/// Checks one value before anything is queued, and prints what is wrong with it.
pub fn accepts(opt: Opt, value: &[u8]) -> bool {
    let mut alone = RawOptions::new();
    alone.set(opt, value);
    if let Err(error) = Request::parse(&alone) {
        say(&error.to_string());
        return false;
    }
    let command = env::args_os().next().unwrap_or_default();
    let has_no_script = ["srun", "salloc"]
        .iter()
        .any(|name| Path::new(&command).ends_with(name));
    if opt == Opt::Batch && has_no_script && !is_inherited(opt, b"") {
        say("--nsys-batch profiles a batch script, so only sbatch takes it. Use --nsys here.");
        return false;
    }
    true
}

/// Returns whether the option came with this value from an enclosing job, rather than being typed.
fn is_inherited(opt: Opt, value: &[u8]) -> bool {
    let mut inherited = RawOptions::new();
    if let Some(text) = env::var_os(options::inherited_variable(opt)) {
        inherited.set(opt, text.as_bytes());
    }
    inherited.get(opt) == Some(value)
}

/// Warns if `--nsys=off` cancels an option that the user typed. It is meant for inherited options.
pub fn point_out_cancelled(options: &RawOptions) {
    let typed = options
        .iter()
        .find(|(opt, value)| *opt != Opt::Nsys && !is_inherited(*opt, value));
    if let Some((opt, _)) = typed.filter(|_| options.is_off()) {
        say(&format!(
            "not profiling: --nsys=off cancels --{}. Add --nsys after it to profile.",
            opt.name()
        ));
    }
}

/// If this command runs inside a profiled program, removes nsys's variables from its environment.
/// They would otherwise reach the jobs and steps that it starts.
pub fn leave_outer_profile() {
    let Some(scratch) = env::var_os(injection::SCRATCH_VARIABLE) else {
        return;
    };
    let list = fs::read(Path::new(&scratch).join(injection::FILE)).unwrap_or_default();
    for change in injection::decode(&list) {
        if let Some(current) = env::var_os(&change.name) {
            sys::set_own_variable(&change.name, change.undo(&current).as_deref());
        }
    }
}
