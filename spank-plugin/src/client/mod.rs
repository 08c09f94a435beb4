//! The plugin inside srun, sbatch and salloc, where it runs as the user.

mod step;
mod sys;
mod wait;

use crate::sys::{Spank, end_task, set_own_variable};
use slurm_nsys_job::injection;
use slurm_nsys_job::killed;
use slurm_nsys_job::request::Request;
use slurm_nsys_protocol::options::{Opt, RawOptions};
use slurm_nsys_protocol::text::say;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, process};
use step::Step;

/// Checks one value before anything is queued, and prints what is wrong with it.
pub fn accepts(opt: Opt, value: &[u8]) -> bool {
    if let Err(error) = Request::check(opt, value) {
        say(&error.to_string());
        return false;
    }
    let has_no_script = is_command("srun") || is_command("salloc");
    if opt == Opt::Batch && has_no_script && !is_inherited(opt, b"") {
        say("--nsys-batch profiles a batch script, so only sbatch takes it. Use --nsys here.");
        return false;
    }
    true
}

fn is_command(name: &str) -> bool {
    env::args_os()
        .next()
        .is_some_and(|command| Path::new(&command).ends_with(name))
}

/// Runs once all options are known, and before anything is queued.
pub fn check_together(options: &RawOptions) {
    point_out_cancelled(options);
    match Request::parse(options) {
        Err(error) => {
            say(&error.to_string());
            // Slurm ignores the failure of an optional plugin's hook.
            end_task(1);
        }
        Ok(Some(_)) if is_command("srun") => {
            let output = job_output();
            set_own_variable(
                killed::OUTPUT_VARIABLE.as_ref(),
                output.as_ref().map(|path| path.as_os_str()),
            );
        }
        Ok(_) => {}
    }
}

/// Returns the file that has our stderr, if we run inside a job on one of its nodes.
fn job_output() -> Option<PathBuf> {
    env::var_os("SLURMD_NODENAME")?;
    fs::read_link("/proc/self/fd/2")
        .ok()
        .filter(|path| path.is_file())
}

/// The profiled step that this srun has launched, and srun's pid.
static STEP: OnceLock<(Step, u32)> = OnceLock::new();

/// Runs in srun just before the launch, once for each component of the step.
pub fn follow_step(spank: Spank, options: &RawOptions) -> Option<()> {
    let step = Step::new(spank, &Request::parse(options).ok()??)?;
    STEP.set((step, process::id())).ok()?;
    wait::spawn(&STEP.get()?.0);
    sys::at_exit(end_step);
    Some(())
}

/// Tidies the report directory, and prints one line if the step's tasks were killed before they had
/// saved their reports.
fn end_step(status: i32) {
    let Some((step, _)) = STEP.get().filter(|(_, srun)| *srun == process::id()) else {
        return;
    };
    step.remove_claims();
    // A manifest can also be unfinished because its disk is full. A kill shows in the status.
    if status < 128 {
        return;
    }
    let is_left_to_sweeper =
        |rank: &_| killed::ends_the_job(rank) && env::var_os(killed::OUTPUT_VARIABLE).is_some();
    if let Some(rank) = step
        .first_killed_rank()
        .filter(|rank| !is_left_to_sweeper(rank))
    {
        let why = if wait::has_rung() {
            killed::by_wait()
        } else {
            killed::notice(&rank)
        };
        say(&killed::line(&rank, &why));
    }
}

/// Returns whether the option came with this value from an enclosing job, rather than being typed.
fn is_inherited(opt: Opt, value: &[u8]) -> bool {
    let mut inherited = RawOptions::new();
    if let Some(text) = env::var_os(opt.inherited_variable()) {
        inherited.set(opt, text.as_bytes());
    }
    inherited.get(opt) == Some(value)
}

/// Warns if `--nsys=off` cancels an option that the user typed. It is meant for inherited options.
fn point_out_cancelled(options: &RawOptions) {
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
            set_own_variable(&change.name, change.undo(&current).as_deref());
        }
    }
}
