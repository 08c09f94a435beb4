//! Tells the user what can be done with the raw captures that a rank has saved.

use super::rank::RankOutput;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_node::files::has_ending;
use slurm_nsys_node::nsys::report_file::{RAW, check_raw};

/// Adds to a notice about a failure which raw captures are of no use, and how to convert the
/// others.
///
/// If any can be converted, the notice gets `code_if_convertible`, and that advice is its whole
/// fix. `slurm-nsys convert` later takes the advice out again.
pub fn add_advice(mut notice: Notice, code_if_convertible: Code, output: &RankOutput) -> Notice {
    let Some(directory) = &output.directory else {
        return notice;
    };
    let names = output
        .manifest
        .files
        .iter()
        .filter(|name| has_ending(name.as_ref(), RAW));
    let checked: Vec<_> = names
        .map(|name| (name, check_raw(&directory.path().join(name))))
        .collect();
    if let Some((name, Err(reason))) = checked.iter().find(|(_, result)| result.is_err()) {
        let fix = format!(
            "{} The raw capture {name} cannot be converted: {reason}",
            notice.fix
        );
        notice.fix = fix.trim_start().into();
    }
    if checked.iter().any(|(_, result)| result.is_ok()) {
        let path = quoted_directory(output);
        let fix = format!(
            "To convert the raw capture, run slurm-nsys convert {path} where a whole install of \
             this nsys is."
        );
        return Notice::new(code_if_convertible, notice.to_string(), fix);
    }
    notice
}

/// Returns the report directory as one word of a shell command.
pub fn quoted_directory(output: &RankOutput) -> String {
    let path = output
        .directory
        .as_ref()
        .map(|directory| directory.shown.to_string_lossy());
    shlex::try_quote(&path.unwrap_or_default())
        .unwrap_or_default()
        .into()
}
