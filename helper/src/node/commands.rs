//! Runs `dcgmi` and `systemctl`, and interprets their results.

use super::listener::{self, Listener};
use crate::child::{self, Output};
use crate::error::Result;
use crate::ledger::{Dcgm, UnitState};
use slurm_nsys_policy::trust;
use std::path::Path;
use std::time::Duration;

/// When it cannot connect, dcgmi keeps trying for 5 s.
const DCGMI_TIMEOUT: Duration = Duration::from_secs(10);
const SYSTEMCTL: &str = "/usr/bin/systemctl";
/// Starting nvidia-persistenced is slow, because it first opens every GPU.
const SYSTEMCTL_TIMEOUT: Duration = Duration::from_secs(30);

/// Pauses or resumes DCGM's profiling metrics.
pub fn dcgmi(path: &Path, host: &str, pause: bool) -> Dcgm {
    let action = if pause { "--pause" } else { "--resume" };
    let (host, socket) = (&listener::pinned(host), host.strip_prefix("unix://"));
    // A socket in a directory that others can write, or in a job's private /tmp, could be the
    // user's.
    if let Some(Err(untrusted)) = socket
        .and_then(|path| Path::new(path).parent())
        .map(trust::check_directory)
    {
        return Dcgm::Failed(untrusted.to_string());
    }
    // A pause ends when its engine exits, so a resume has failed only if the engine still runs.
    match listener::at(host) {
        Listener::Root => {}
        Listener::NoEngine if pause => return Dcgm::NothingToDo,
        Listener::NoEngine => {
            return listener::doubt_of_no_engine(host).map_or(Dcgm::NothingToDo, Dcgm::Failed);
        }
        Listener::OutOfReach => {
            return Dcgm::Failed(
                "DCGM's engine listens in another network namespace, that of process 1".into(),
            );
        }
        Listener::Contested => {
            return Dcgm::Failed(
                "it is not certain that root's engine would answer at DCGM's host".into(),
            );
        }
    }
    let unreachable = |failure| {
        if pause {
            Dcgm::NothingToDo
        } else {
            Dcgm::Failed(failure)
        }
    };
    if !path.exists() {
        return unreachable("dcgmi is missing".into());
    }
    let output = match child::program(
        path,
        &["profile", action, "--host", host],
        &[],
        DCGMI_TIMEOUT,
    ) {
        Ok(output) => output,
        Err(error) => return Dcgm::Failed(error),
    };
    let failure = output.describe(&format!("dcgmi profile {action}"));
    match output.code {
        Some(0) => Dcgm::Done,
        // DCGM has no profiling module. DCGM 2 reports that as 223, and later releases as 250.
        Some(223 | 250) => Dcgm::NothingToDo,
        // dcgmi could not connect to the engine.
        Some(235) => unreachable(failure),
        // The engine's reply timed out (245), or dcgmi caught a signal.
        None | Some(245 | 129..=143) => Dcgm::Unknown(failure),
        Some(_) => Dcgm::Failed(failure),
    }
}

fn systemctl(verb: &str, flags: &[&str], unit: &str) -> Result<Output> {
    let arguments = [&["--no-ask-password", verb], flags, &["--", unit]].concat();
    let output = child::program(SYSTEMCTL.as_ref(), &arguments, &[], SYSTEMCTL_TIMEOUT)?;
    if output.code == Some(0) {
        Ok(output)
    } else {
        Err(output.describe(&format!("systemctl {verb} {unit}")))
    }
}

/// Returns a unit's state. On a node without systemd, no unit can be started.
pub fn unit(unit: &str) -> Result<UnitState> {
    if !Path::new(SYSTEMCTL).exists() {
        return Ok(UnitState {
            can_start: false,
            is_active: false,
            run: String::new(),
        });
    }
    let text = systemctl(
        "show",
        &["--property=LoadState,ActiveState,InvocationID"],
        unit,
    )?
    .text;
    let property = |name: &str| {
        text.lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_default()
    };
    Ok(UnitState {
        can_start: property("LoadState=") == "loaded",
        is_active: ["active", "activating", "reloading"].contains(&property("ActiveState=")),
        run: property("InvocationID=").chars().take(32).collect(),
    })
}

pub fn set_unit_running(unit: &str, running: bool) -> Result {
    if !running {
        systemctl("stop", &[], unit)?;
    }
    // Before a start, this resets systemd's start rate limit. After a stop, it clears any failed
    // state that the stop has caused.
    let _ = systemctl("reset-failed", &[], unit);
    if running {
        systemctl("start", &[], unit).map(drop)
    } else {
        Ok(())
    }
}
