//! `slurm-nsys status` and `restore`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use slurm_nsys_policy::lease::{self, Entry, Fact};
use slurm_nsys_policy::text::clean;
use std::process::{Command, ExitCode};

fn require_root() -> Result<()> {
    ensure!(nix::unistd::getuid().is_root(), "only root can see or undo the node's leases. Use sudo.");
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
    owner.into_iter().for_each(|(key, value)| fields[key] = value);
    fields
}

/// Exits 1 if something is waiting to be undone.
pub fn status(as_json: bool) -> Result<ExitCode> {
    require_root()?;
    let (mut entries, unknown) = lease::read().with_context(|| format!("cannot read {}", lease::FOLDER))?;
    entries.sort_by(|a, b| a.who.cmp(&b.who));
    let (mut holders, mut changes, mut lines, mut held, mut is_due) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new(), false);
    for entry in &entries {
        let Fact::Holder { resources, until, .. } = &entry.fact else { continue };
        let (live, names) = (entry.is_live_holder(), resources.names());
        let left = until.map(|until| until.saturating_sub(lease::now()));
        holders.push(with_owner(entry, json!({"resources": names, "live": live, "seconds_left": left})));
        let state =
            if live { left.map(|left| format!(", {left} s left")).unwrap_or_default() } else { ", ended".into() };
        lines.push(format!("holder  {}: {}{state}", entry.who, names.join(" ")));
        is_due |= !live;
        held.extend(names.into_iter().filter(|_| live));
    }
    for entry in &entries {
        let Some((resource, what)) = entry.fact.change() else { continue };
        let undo_due = !held.iter().any(|name| name.starts_with(resource));
        changes.push(with_owner(entry, json!({"resource": resource, "change": what, "undo_due": undo_due})));
        lines.push(format!("change  {what} (for {}){}", entry.who, if undo_due { ", undo is due" } else { "" }));
        is_due |= undo_due;
    }
    if as_json {
        println!("{:#}", json!({"format_version": 1, "holders": holders, "changes": changes, "unknown": unknown}));
    } else {
        lines.extend(
            unknown.iter().map(|name| format!("unknown {}/{name}: not an entry of this release", lease::FOLDER)),
        );
        lines.extend(is_due.then(|| "Undo it all with: slurm-nsys restore".into()));
        lines.extend(lines.is_empty().then(|| "No leases, and nothing is changed.".into()));
        lines.iter().for_each(|line| println!("{}", clean(line, 1000)));
    }
    Ok(ExitCode::from(u8::from(is_due || !unknown.is_empty())))
}

pub fn restore() -> Result<ExitCode> {
    require_root()?;
    let helper = super::libexec()?.join("helper");
    let undone =
        Command::new(&helper).arg("restore").status().with_context(|| format!("cannot run {}", helper.display()))?;
    if !undone.success() {
        return Ok(ExitCode::FAILURE);
    }
    println!("The node is restored.");
    Ok(ExitCode::SUCCESS)
}
