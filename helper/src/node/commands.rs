//! `dcgmi` and `systemctl`.

use super::engines;
use crate::Result;
use crate::child::{self, Output};
use crate::ledger::{Dcgm, UnitState};
use slurm_nsys_policy::trust;
use std::path::Path;
use std::time::Duration;

/// With no engine, dcgmi tries for 5 s.
const DCGMI_LIMIT: Duration = Duration::from_secs(10);
const SYSTEMCTL: &str = "/usr/bin/systemctl";
/// persistenced opens each GPU before it is up.
const SYSTEMCTL_LIMIT: Duration = Duration::from_secs(30);

pub fn dcgmi(path: &Path, host: &str, pause: bool) -> Dcgm {
    let action = if pause { "--pause" } else { "--resume" };
    // In a folder that others can write, or a job's private /tmp, the socket could be the user's.
    if let Some(Err(untrusted)) = host
        .strip_prefix("unix://")
        .and_then(|path| Path::new(path).parent())
        .map(trust::check_folder)
    {
        return Dcgm::Failed(untrusted.to_string());
    }
    if !path.exists() {
        return unreachable("dcgmi is missing".into(), pause);
    }
    let output = match child::program(path, &["profile", action, "--host", host], &[], DCGMI_LIMIT)
    {
        Ok(output) => output,
        Err(error) => return Dcgm::Failed(error),
    };
    let failure = output.describe(&format!("dcgmi profile {action}"));
    match output.code {
        Some(0) => Dcgm::Done,
        // No profiling module: DCGM 2, then later ones.
        Some(223 | 250) => Dcgm::NothingToDo,
        Some(235) => unreachable(failure, pause),
        // The engine's reply timed out; dcgmi caught a signal.
        None | Some(245 | 129..=143) => Dcgm::Unknown(failure),
        Some(_) => Dcgm::Failed(failure),
    }
}

/// A pause ends with its engine, but not with a moment in which we cannot reach that.
fn unreachable(failure: String, pause: bool) -> Dcgm {
    if !pause && engines::host_engine_runs() {
        Dcgm::Failed(failure)
    } else {
        Dcgm::NothingToDo
    }
}

fn systemctl(verb: &str, flags: &[&str], unit: &str) -> Result<Output> {
    let arguments = [&["--no-ask-password", verb], flags, &["--", unit]].concat();
    let output = child::program(SYSTEMCTL.as_ref(), &arguments, &[], SYSTEMCTL_LIMIT)?;
    if output.code == Some(0) {
        Ok(output)
    } else {
        Err(output.describe(&format!("systemctl {verb} {unit}")))
    }
}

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
    // Before a start, this lifts systemd's limit on starts. After a stop, it leaves no failure of
    // ours behind.
    let _ = systemctl("reset-failed", &[], unit);
    if running {
        systemctl("start", &[], unit).map(drop)
    } else {
        Ok(())
    }
}
