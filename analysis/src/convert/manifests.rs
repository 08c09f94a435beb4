//! Brings a rank's manifest in line with its directory after a conversion.

use super::files::{partial_of, report_of};
use crate::text::file_name;
use anyhow::Result;
use serde_json::json;
use slurm_nsys_job::manifest::{self, Manifest, Outcome};
use slurm_nsys_node::nsys::report_file;
use std::io::Write;
use std::path::{Path, PathBuf};

/// Updates the manifest of the rank that left this raw capture, if there is one.
///
/// It goes by the files that are there, so it also takes in what another conversion has done
/// meanwhile.
pub fn update(raw: &Path) -> Result<()> {
    let Some((path, before)) = manifest::of_file(raw) else {
        return Ok(());
    };
    let mut after = Manifest {
        files: Vec::new(),
        ..before.clone()
    };
    let (mut converted, mut unconverted) = (0, 0);
    for listed in &before.files {
        let file = path.with_file_name(listed);
        if manifest::ending(&file) != "qdstrm" {
            after.files.push(listed.clone());
            continue;
        }
        let is_new = |made: &PathBuf| made.exists() && !before.files.contains(&file_name(made));
        after.files.extend(
            [report_of(&file), partial_of(&file)]
                .into_iter()
                .filter(is_new)
                .map(|made| file_name(&made)),
        );
        let has_report = report_file::is_whole_report(&report_of(&file));
        if file.exists() || !has_report {
            after.files.push(listed.clone());
        }
        if has_report {
            converted += 1;
        } else {
            unconverted += 1;
        }
    }
    if converted > 0 && before.outcome == Outcome::Raw {
        after.outcome = Outcome::Report;
    }
    if converted > 0 && unconverted == 0 {
        after.set_notices(after.notices_once_converted());
    }
    if (&after.files, after.outcome, &after.warnings)
        == (&before.files, before.outcome, &before.warnings)
    {
        return Ok(());
    }

    // A later release may have written fields that this one does not know.
    let mut fields = manifest::read_fields(&path)?;
    fields["files"] = json!(after.files);
    fields["outcome"] = json!(after.outcome);
    fields["warnings"] = json!(after.warnings);
    fields["notices"] = json!(after.notices());
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    writeln!(draft, "{fields:#}")?;
    draft
        .as_file()
        .set_permissions(path.metadata()?.permissions())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}
