//! `slurm-nsys status` shows the leases on this node, and `slurm-nsys restore` undoes them.

use crate::install_paths;
use crate::stdout;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use slurm_nsys_node::leases::{Change, Holder, Leases};
use slurm_nsys_protocol::lease::{self, Entry};
use slurm_nsys_protocol::text::clean;
use std::process::{Command, ExitCode};

const NO_LEASES: &str = "No leases, and nothing is changed.";

fn require_root() -> Result<()> {
    ensure!(
        nix::unistd::getuid().is_root(),
        "only root can see or undo the node's leases. Use sudo."
    );
    Ok(())
}

fn with_owner(entry: &Entry, mut fields: Value) -> Value {
    let who = &entry.who;
    let owner = [
        ("user", json!(who.user)),
        ("uid", json!(who.uid)),
        ("job", json!(who.job)),
        ("step", json!(who.step)),
        ("task", json!(who.task)),
    ];
    for (key, value) in owner {
        fields[key] = value;
    }
    fields
}

/// Prints the leases. The exit status is 1 if an undo is due, or if an entry is not understood.
pub fn status(as_json: bool) -> Result<ExitCode> {
    require_root()?;
    let leases = Leases::read().with_context(|| format!("cannot read {}", lease::DIRECTORY))?;
    let (is_due, unknown) = (leases.is_undo_due(), &leases.unknown);
    let (mut holders, mut changes, mut lines) = (Vec::new(), Vec::new(), Vec::new());
    for Holder {
        entry,
        resources,
        is_live,
        seconds_left: left,
        ..
    } in &leases.holders
    {
        holders.push(with_owner(
            entry,
            json!({"resources": resources, "live": is_live, "seconds_left": left}),
        ));
        let state = if *is_live {
            left.map(|left| format!(", {left} s left"))
                .unwrap_or_default()
        } else {
            ", ended".into()
        };
        lines.push(format!(
            "holder  {}: {}{state}",
            entry.who,
            resources.join(" ")
        ));
    }
    for Change {
        entry,
        resource,
        what,
        is_undo_due,
        is_kept,
    } in &leases.changes
    {
        changes.push(with_owner(
            entry,
            json!({"resource": resource, "change": what, "undo_due": is_undo_due}),
        ));
        lines.push(format!(
            "change  {what} (for {}){}",
            entry.who,
            match (is_undo_due, is_kept) {
                (true, _) => ", undo is due",
                (_, true) => ", kept while other jobs run",
                _ => "",
            }
        ));
    }
    if as_json {
        stdout::line(&format!(
            "{:#}",
            json!({
                "format_version": 1,
                "holders": holders,
                "changes": changes,
                "unknown": unknown,
            })
        ))?;
    } else {
        lines.extend(unknown.iter().map(|name| {
            format!(
                "unknown {}/{name}: not an entry of this release",
                lease::DIRECTORY
            )
        }));
        lines.extend(is_due.then(|| "Undo it all with: slurm-nsys restore".into()));
        lines.extend(lines.is_empty().then(|| NO_LEASES.into()));
        for line in &lines {
            stdout::line(&clean(line, 1000))?;
        }
    }
    Ok(ExitCode::from(u8::from(is_due || !unknown.is_empty())))
}

pub fn restore() -> Result<ExitCode> {
    require_root()?;
    let helper = install_paths::libexec()?.join("helper");
    if !helper.exists() {
        let leases = Leases::read().with_context(|| format!("cannot read {}", lease::DIRECTORY))?;
        let is_clean =
            leases.holders.is_empty() && leases.changes.is_empty() && leases.unknown.is_empty();
        ensure!(
            is_clean,
            "the node has leases, but {} is missing. Install slurm-nsys-helper.",
            helper.display()
        );
        stdout::line(NO_LEASES)?;
        return Ok(ExitCode::SUCCESS);
    }
    let undone = Command::new(&helper)
        .arg("restore")
        .status()
        .with_context(|| format!("cannot run {}", helper.display()))?;
    if !undone.success() {
        return Ok(ExitCode::FAILURE);
    }
    let is_kept =
        Leases::read().is_ok_and(|leases| leases.changes.iter().any(|change| change.is_kept));
    stdout::line(if is_kept {
        "The node is restored, except that nvidia-persistenced keeps running while jobs do."
    } else {
        "The node is restored."
    })?;
    Ok(ExitCode::SUCCESS)
}
