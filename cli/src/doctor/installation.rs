//! Checks what a compute node needs besides the plugin: the programs, the helper and its timer.

use super::context::Context;
use super::finding::{Check, Finding, State, Who};
use super::probe::Answer;
use nix::sys::statvfs::{FsFlags, statvfs};
use slurm_nsys_job::namespace::is_in_user_namespace;
use slurm_nsys_node::paths::is_executable;
use slurm_nsys_policy::trust::{self, Flaw};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The files in libexec, each with the permission bits that all users need.
const PROGRAMS: [(&str, u32); 5] = [
    ("task", 0o5),
    ("prepare", 0o1),
    ("sweeper", 0o1),
    ("libnsys_perf.so", 0o4),
    ("libnsys_guard.so", 0o4),
];
const SYSTEMCTL: &str = "/usr/bin/systemctl";
const TIMER: &str = "slurm-nsys-reap.timer";

#[derive(Clone, Default)]
pub struct Helper {
    path: PathBuf,
    owner: u32,
    mode: u32,
    is_executable: bool,
    is_on_nosuid: bool,
    /// This is set if someone other than root could replace the helper, and says why.
    untrusted: Option<String>,
    /// This is true if the step that runs the doctor has no_new_privs set.
    no_new_privs: bool,
}

#[derive(Clone)]
pub struct Installation {
    libexec: PathBuf,
    unusable: Vec<&'static str>,
    helper: Option<Helper>,
    /// A task calls the helper before it enters its container, so the view from inside says nothing
    /// about the helper.
    is_in_container: bool,
}

pub fn gather(context: &Context, libexec: PathBuf) -> Installation {
    let is_usable = |name: &str, needed: u32| {
        libexec
            .join(name)
            .metadata()
            .is_ok_and(|file| file.is_file() && file.mode() & needed == needed)
    };
    let path = libexec.join("helper");
    let helper = path.metadata().ok().map(|file| Helper {
        owner: file.uid(),
        mode: file.mode() & 0o7777,
        is_executable: is_executable(&path),
        is_on_nosuid: statvfs(&path).is_ok_and(|disk| disk.flags().contains(FsFlags::ST_NOSUID)),
        untrusted: (trust::check_program(&path).err())
            .filter(|untrusted| matches!(untrusted.flaw, Flaw::Owner | Flaw::Writable))
            .map(|untrusted| untrusted.to_string()),
        no_new_privs: context.caller.is_in_step && nix::sys::prctl::get_no_new_privs() == Ok(true),
        path,
    });
    let unusable = PROGRAMS
        .iter()
        .filter(|(name, needed)| !is_usable(name, *needed))
        .map(|(name, _)| *name)
        .collect();
    Installation {
        unusable,
        helper,
        is_in_container: context.caller.is_in_step && is_in_user_namespace(),
        libexec,
    }
}

pub fn findings(installation: &Installation, needs_helper: bool) -> Vec<Finding> {
    let Installation {
        libexec,
        unusable,
        helper,
        is_in_container,
    } = installation;
    if *is_in_container {
        return vec![Check::Programs.is(
            State::Note,
            "not checked, nor is the helper: this is a container",
        )];
    }
    let programs = match unusable[..] {
        [] => Check::Programs.ok(libexec.display().to_string()),
        _ => Check::Programs
            .is(
                State::Problem,
                format!(
                    "missing from {}, or closed to users: {}.",
                    libexec.display(),
                    unusable.join(", ")
                ),
            )
            .fix(Who::Operator, "Install slurm-nsys on this node again."),
    };
    let helper = match helper {
        _ if !needs_helper => Check::Helper.ok("not needed, as the policy grants nothing here"),
        Some(helper) => judge_helper(helper),
        None => Check::Helper
            .is(
                State::Problem,
                format!("{} is missing, {LOSS}.", libexec.join("helper").display()),
            )
            .fix(
                Who::Operator,
                "Install the package slurm-nsys-helper on this node, or run: make install-helper",
            ),
    };
    vec![programs, helper]
}

const LOSS: &str = "so nobody gets what the policy grants";

fn judge_helper(helper: &Helper) -> Finding {
    let (path, Helper { owner, mode, .. }) = (helper.path.display(), helper);
    let set_mode = format!("Run: chown root {path} && chmod 4755 {path}");
    let (evidence, fix) = if *owner != 0 || mode & libc::S_ISUID == 0 {
        (
            format!("{path} is not setuid root (owner {owner}, mode {mode:o}), {LOSS}."),
            set_mode,
        )
    } else if helper.is_on_nosuid {
        let fix = "Install slurm-nsys on another file system, or mount this one without nosuid.";
        (
            format!("{path} is on a file system that is mounted nosuid, {LOSS}."),
            fix.into(),
        )
    } else if let Some(flaw) = &helper.untrusted {
        (
            format!("others than root can replace the helper: {flaw}."),
            "Correct that, and install slurm-nsys again.".into(),
        )
    } else if !helper.is_executable {
        (
            format!(
                "you may not run {path} (mode {mode:o}), so you get nothing that the policy \
                 grants."
            ),
            set_mode,
        )
    } else if helper.no_new_privs {
        let fix = "Switch NoNewPrivileges off in slurmd.service.";
        (
            format!("no_new_privs is set in this step. That disables the setuid helper, {LOSS}."),
            fix.into(),
        )
    } else {
        return Check::Helper.ok(format!("setuid root, mode {mode:o}"));
    };
    Check::Helper
        .is(State::Problem, evidence)
        .fix(Who::Operator, fix)
}

/// Returns what `systemctl show` says about the timer, or `None` if the node has no systemd.
pub fn ask_for_timer(context: &Context) -> Answer<Option<String>> {
    if !Path::new(SYSTEMCTL).exists() {
        return Ok(None);
    }
    let arguments = [
        "--no-ask-password",
        "show",
        "--property=LoadState,ActiveState",
        "--",
        TIMER,
    ];
    Ok(Some(context.clock.ask(
        context.caller.command(SYSTEMCTL.as_ref())?.args(arguments),
    )?))
}

pub fn timer(shown: &Answer<Option<String>>) -> Finding {
    let text = match shown {
        Ok(Some(text)) => text,
        Ok(None) => {
            return Check::Timer
                .is(
                    State::Unknown,
                    "this node has no systemctl, so no timer was looked for.",
                )
                .fix(
                    Who::Operator,
                    "See that root runs 'helper reap' about every 30 s, as \
                     slurm-nsys-reap.service does.",
                );
        }
        Err(why) => return Check::Timer.unanswered(why),
    };
    let property = |name: &str| {
        text.lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_default()
    };
    let (state, first) = match (property("LoadState="), property("ActiveState=")) {
        (_, "active") => return Check::Timer.ok(format!("{TIMER} is active")),
        ("not-found", _) => (
            "not installed",
            "Install its two unit files, and run: ".into(),
        ),
        ("masked", _) => ("masked", format!("Run: systemctl unmask {TIMER} && ")),
        (_, state) => (state, "Run: ".into()),
    };
    Check::Timer
        .is(
            State::Problem,
            format!("{TIMER} is {state}, so what a killed helper leaves can stay changed."),
        )
        .fix(
            Who::Operator,
            format!("{first}systemctl enable --now {TIMER}"),
        )
}
