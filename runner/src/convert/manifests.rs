//! Brings a rank's manifest in line with its folder after a conversion.

use super::{partial_of, report_of};
use crate::manifest::{self, Outcome};
use crate::report_file;
use anyhow::Result;
use serde_json::json;
use std::io::Write;
use std::path::Path;

/// Does nothing for a raw capture that no manifest lists.
pub fn update(raw: &Path) -> Result<()> {
    let name = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let Some((path, before)) = manifest::of_file(raw) else { return Ok(()) };
    let Some(position) = before.files.iter().position(|listed| *listed == name(raw)) else { return Ok(()) };

    let (mut after, report) = (before.clone(), report_of(raw));
    let is_new = |file: &&Path| file.exists() && !before.files.contains(&name(file));
    let made = [report.as_path(), &partial_of(raw)].into_iter().filter(is_new).map(name).collect::<Vec<_>>();
    after.files.splice(position..position + usize::from(!raw.exists()), made);
    if report_file::is_whole_report(&report) {
        if before.outcome == Outcome::Raw {
            after.outcome = Outcome::Report;
        }
        let folder = path.with_file_name("");
        let is_to_do = |file: &String| file.ends_with(".qdstrm") && !report_of(&folder.join(file)).exists();
        if !after.files.iter().any(is_to_do) {
            after.warnings = before.warnings_once_converted();
        }
    }
    if (&after.files, after.outcome, &after.warnings) == (&before.files, before.outcome, &before.warnings) {
        return Ok(());
    }

    // A later release may have written fields that this one does not know.
    let mut fields = manifest::read_fields(&path)?;
    fields["files"] = json!(after.files);
    fields["outcome"] = json!(after.outcome);
    fields["warnings"] = json!(after.warnings);
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    writeln!(draft, "{fields:#}")?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}
