//! Asks bash and zsh what they offer, and compares that with the real commands and options.

use super::manual_tests::{commands, options};
use std::collections::BTreeSet;
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Returns what the shell offers to complete each of these command lines with.
fn offers(shell: &str, lines: &[String]) -> Vec<BTreeSet<String>> {
    let mut command = Command::new("timeout");
    command
        .args([
            "-k",
            "5",
            "120",
            shell,
            &format!("tests/programs/complete.{shell}"),
        ])
        .args(lines);
    let output = command.current_dir(ROOT).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines()
        .map(|line| line.split_whitespace().map(String::from).collect())
        .collect()
}

fn assert_completes(shell: &str) {
    let mut cases = Vec::new();
    for (words, command) in commands() {
        let line = format!("slurm-nsys {words}").trim().to_owned();
        cases.push((format!("{line} --"), options(&command)));
        let below: BTreeSet<String> = command
            .get_subcommands()
            .filter(|sub| !sub.is_hide_set())
            .map(|sub| sub.get_name().into())
            .collect();
        cases.extend((!below.is_empty()).then(|| (format!("{line} "), below)));
    }
    for (line, offer) in [
        ("summary packagi", "packaging"),
        ("summary --html READM", "README.md"),
        ("policy check Cargo.to", "Cargo.toml"),
        ("policy explain --user roo", "root"),
    ] {
        cases.push((format!("slurm-nsys {line}"), [offer.into()].into()));
    }
    let (lines, real): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let offered = offers(shell, &lines);
    assert_eq!(offered.len(), lines.len());
    for ((line, real), offered) in lines.iter().zip(real).zip(offered) {
        assert_eq!(offered, real, "{line:?}");
    }
}

#[test]
fn bash_offers_the_real_commands_and_options() {
    assert_completes("bash");
}

#[test]
fn zsh_offers_the_real_commands_and_options() {
    if Command::new("zsh").arg("--version").output().is_ok() {
        return assert_completes("zsh");
    }
    let why = "skipped the test of zsh's completion: install zsh\n";
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{why}");
    // The test harness hides eprintln.
    std::io::Write::write_all(&mut std::io::stderr(), why.as_bytes()).unwrap();
}
