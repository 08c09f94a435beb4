//! Counts the code that runs as root.
//!
//! The paths and the limits are read from the table in SECURITY.md, so that page cannot go stale. A
//! part fails if it is larger than its limit, or so much smaller that the limit would mislead.

use crate::source;
use anyhow::{Context, Result, ensure};
use std::path::Path;
use syn::spanned::Spanned;

const HEADER: &str = "| Part | Source | Lines, at most |";
/// A limit may exceed the count by a fifth of the limit, or by this many lines if that is more.
const LEAST_SLACK: usize = 100;

/// One row of the table. A row without paths is the total of the rows above it.
struct Row<'a> {
    name: &'a str,
    paths: Vec<&'a str>,
    limit: usize,
}

fn rows(page: &str) -> Result<Vec<Row<'_>>> {
    let table = page.lines().skip_while(|line| *line != HEADER).skip(2);
    let mut rows = Vec::new();
    for line in table.take_while(|line| line.starts_with('|')) {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let ["", name, paths, limit, ""] = cells[..] else {
            anyhow::bail!("SECURITY.md: this row needs three cells: {line}");
        };
        rows.push(Row {
            name,
            paths: paths.split('`').skip(1).step_by(2).collect(),
            limit: limit
                .replace(',', "")
                .parse()
                .with_context(|| format!("SECURITY.md: this row has no limit: {line}"))?,
        });
    }
    ensure!(
        !rows.is_empty(),
        "SECURITY.md has no table that starts with {HEADER}"
    );
    Ok(rows)
}

/// Counts the lines of a file that are neither blank, nor comments, nor tests.
fn code_lines(file: &Path) -> Result<usize> {
    let text = source::read(file)?;
    let (mut comment, mut tests) = ("#", Vec::new());
    if file.extension().is_some_and(|extension| extension == "rs") {
        comment = "//";
        for item in syn::parse_file(&text)?
            .items
            .iter()
            .filter(|item| source::is_test(item))
        {
            tests.push(item.span().start().line..=item.span().end().line);
        }
    }
    let is_code = |(number, line): &(usize, &str)| {
        !line.is_empty()
            && !line.starts_with(comment)
            && !tests.iter().any(|test| test.contains(number))
    };
    Ok((1..)
        .zip(text.lines().map(str::trim))
        .filter(is_code)
        .count())
}

/// Prints the size of each part of the tree at `top`, and returns those that do not fit their
/// limits.
pub fn check(top: &Path) -> Result<Vec<String>> {
    let page = source::read(&top.join("SECURITY.md"))?;
    let (mut problems, mut total) = (Vec::new(), 0);
    println!("Code that runs as root:\n lines  limit");
    for Row { name, paths, limit } in rows(&page)? {
        let mut lines = 0;
        for path in &paths {
            if !top.join(path).exists() {
                problems.push(format!("SECURITY.md lists {path}, which does not exist."));
                continue;
            }
            for file in source::product_files(&top.join(path))? {
                lines += code_lines(&file)?;
            }
        }
        total += lines;
        if paths.is_empty() {
            lines = total;
        }
        println!("{lines:6} {limit:6}  {name}");
        if lines > limit {
            problems.push(format!(
                "{name}: {lines} lines, but SECURITY.md allows {limit}. Do less as root, or \
                 raise the limit there."
            ));
        } else if limit - lines > LEAST_SLACK.max(limit / 5) {
            problems.push(format!(
                "{name}: only {lines} lines, but SECURITY.md says {limit}. Lower the limit \
                 there."
            ));
        }
    }
    Ok(problems)
}

/// The workspace denies `unsafe` code. This checks that only the helper's `sys.rs` lifts that.
pub fn check_unsafe() -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for file in source::product_files(Path::new("helper/src"))? {
        if file != Path::new("helper/src/sys.rs") && source::read(&file)?.contains("unsafe_code") {
            problems.push(format!(
                "{}: the helper's unsafe code belongs in sys.rs.",
                file.display()
            ));
        }
    }
    Ok(problems)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    /// Checks a tree with three lines of Rust and one of shell against these rows.
    fn problems(rows: &str) -> Vec<String> {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("src")).unwrap();
        let files = [
            (
                "SECURITY.md",
                &*format!("Text.\n\n{HEADER}\n|---|---|---|\n{rows}\n\nText.\n"),
            ),
            (
                "src/a.rs",
                "//! A.\n\n#[cfg(test)]\nmod tests {\n}\n#[inline]\nfn f() {\n  // B.\n}\n",
            ),
            ("src/tests.rs", "fn test() {}\n"),
            ("script", "#!/bin/sh\n# C.\ntrue\n"),
        ];
        for (name, text) in files {
            fs::write(top.path().join(name), text).unwrap();
        }
        check(top.path()).unwrap()
    }

    #[test]
    fn comments_blanks_and_tests_are_not_counted() {
        assert_eq!(problems("| A | `src`, `script` | 4 |"), [""; 0]);
        assert!(problems("| A | `src`, `script` | 3 |")[0].starts_with("A: 4 lines"));
    }

    #[test]
    fn a_row_without_paths_limits_the_total() {
        let problems = problems("| A | `src` | 3 |\n| B | `script` | 3 |\n| Total | | 3 |");
        assert!(
            problems.len() == 1 && problems[0].starts_with("Total: 4 lines"),
            "{problems:?}"
        );
    }

    #[test]
    fn a_stale_limit_or_path_is_a_problem() {
        assert!(problems("| A | `src` | 1,000 |")[0].starts_with("A: only 3 lines"));
        assert!(problems("| A | `src`, `gone` | 3 |")[0].contains("gone, which does not exist"));
    }
}
