//! Writes the summary as one self-contained web page. The page holds its data as JSON, and its
//! script puts all names into text nodes.

use super::page_data::data;
use crate::summary::Summary;
use crate::text::shown;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">"#;

/// Fails unless the page can be written to `path` without destroying anything but an older page. A
/// slip such as `--html rank0000.nsys-rep rank0001.nsys-rep` must not overwrite a report.
pub fn check_target(path: &Path) -> Result<()> {
    let fix = "Give --html the name of a new file, such as summary.html.";
    ensure!(!path.is_dir(), "{} is a folder. {fix}", shown(path));
    let directory = Path::new(".").join(path.parent().unwrap_or(path));
    ensure!(
        directory.is_dir(),
        "cannot write {}: its folder does not exist.",
        shown(path)
    );
    if path.is_file() {
        let mut start = Vec::new();
        File::open(path)
            .and_then(|file| file.take(15).read_to_end(&mut start))
            .with_context(|| shown(path))?;
        let is_page = start.is_empty() || start.eq_ignore_ascii_case(b"<!DOCTYPE html>");
        ensure!(
            is_page,
            "{} exists and is not a web page, so it is left alone. {fix}",
            shown(path)
        );
    }
    Ok(())
}

pub fn save(path: &Path, summary: &Summary) -> Result<()> {
    let scripts = [
        include_str!("page/bars.js"),
        include_str!("page/pictures.js"),
        include_str!("page/page.js"),
    ];
    save_page(path, "summary", &data(summary), &scripts)
}

/// Writes the page of a subcommand, whose `scripts` build it from `data`.
pub(super) fn save_page(path: &Path, command: &str, data: &Value, scripts: &[&str]) -> Result<()> {
    // Only a `<` can end a script element. In JSON it occurs only inside strings, where it can be
    // escaped.
    let data = data.to_string().replace('<', "\\u003c");
    let shared = [
        include_str!("page/elements.js"),
        include_str!("page/table.js"),
        include_str!("page/parts.js"),
    ];
    let (style, script) = (
        include_str!("page/page.css"),
        [&shared, scripts].concat().concat(),
    );
    let page = format!(
        "{HEAD}\n<title>slurm-nsys {command}</title>\n<style>\n{style}</style>\n</head>\n<body>\n\
         <noscript>This page needs JavaScript. slurm-nsys {command} --json gives the same \
         figures.</noscript>\n<script type=\"application/json\" \
         id=\"data\">{data}</script>\n<script>\n{script}</script>\n</body>\n</html>\n"
    );
    fs::write(path, page).with_context(|| format!("cannot write {}", shown(path)))
}
