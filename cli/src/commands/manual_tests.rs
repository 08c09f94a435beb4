//! Keeps the man pages in step with the real commands, options and keys.

use clap::CommandFactory;
use slurm_nsys_policy::file::Policy;
use slurm_nsys_protocol::options::Opt;
use std::collections::{BTreeMap, BTreeSet};

type Sections = BTreeMap<String, BTreeSet<String>>;

/// Returns each command with the words that follow `slurm-nsys` to call it. The top command has no
/// words.
pub fn commands() -> Vec<(String, clap::Command)> {
    let mut root = super::Command::command().disable_help_subcommand(true);
    root.build();
    let (mut found, mut waiting) = (Vec::new(), vec![(String::new(), root)]);
    while let Some((words, command)) = waiting.pop() {
        let below = command.get_subcommands().filter(|sub| !sub.is_hide_set());
        waiting.extend(below.map(|sub| {
            (
                format!("{words} {}", sub.get_name()).trim().into(),
                sub.clone(),
            )
        }));
        found.push((words, command));
    }
    found
}

pub fn options(command: &clap::Command) -> BTreeSet<String> {
    let shown = command
        .get_arguments()
        .filter(|argument| !argument.is_hide_set());
    shown
        .filter_map(|argument| Some(format!("--{}", argument.get_long()?)))
        .collect()
}

/// Returns the list items of a man page that use the macro `mark`, grouped by their subheading.
fn items(page: &str, mark: &str) -> Sections {
    let (mut sections, mut heading) = (Sections::new(), String::new());
    for line in page.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            [".Ss", ref words @ ..] => {
                heading = words
                    .split(|word| ["Ar", "Op"].contains(word))
                    .next()
                    .unwrap()
                    .join(" ");
                sections.entry(heading.clone()).or_default();
            }
            [".It", own, name, ..] if own == mark => {
                let dash = if mark == "Fl" { "-" } else { "" };
                sections
                    .entry(heading.clone())
                    .or_default()
                    .insert(format!("{dash}{name}"));
            }
            _ => {}
        }
    }
    sections
}

/// Returns the keys that the policy's parser expects after this header, or `None` if it rejects the
/// header.
fn keys_under(header: &str) -> Option<BTreeSet<String>> {
    let error =
        toml::from_str::<Policy>(&format!("version = 1\n{header}\nno_such_key = 1")).unwrap_err();
    let expected = error
        .message()
        .strip_prefix("unknown field `no_such_key`")?;
    Some(
        expected
            .split('`')
            .skip(1)
            .step_by(2)
            .map(String::from)
            .collect(),
    )
}

#[test]
fn the_commands_page_has_each_command_with_its_options() {
    let leaves = commands()
        .into_iter()
        .filter(|(_, command)| !command.has_subcommands());
    let real =
        leaves.map(|(words, command)| (words, &options(&command) - &["--help".into()].into()));
    assert_eq!(
        items(include_str!("../../../packaging/man/slurm-nsys.1"), "Fl"),
        real.collect()
    );
}

#[test]
fn the_options_page_has_each_option_of_srun() {
    let real = Opt::ALL
        .iter()
        .map(|opt| format!("--{}", opt.name()))
        .collect();
    assert_eq!(
        items(
            include_str!("../../../packaging/man/slurm-nsys-options.7"),
            "Fl"
        )[""],
        real
    );
}

#[test]
fn the_policys_page_has_each_key_under_its_table() {
    let mut real = Sections::new();
    for key in keys_under("").unwrap() {
        let mut headers = [format!("[{key}]"), format!("[[{key}]]")].into_iter();
        let table = headers.find_map(|header| Some((header.clone(), keys_under(&header)?)));
        let (header, keys) = table.unwrap_or((String::new(), [key].into()));
        real.entry(header).or_default().extend(keys);
    }
    let page = include_str!("../../../packaging/man/slurm-nsys-policy.5");
    assert_eq!(items(page, "Ic"), real);
    let example = page
        .split(".Bd -literal -offset indent")
        .nth(1)
        .unwrap()
        .split(".Ed")
        .next()
        .unwrap();
    assert_eq!(Policy::parse(example).unwrap().rules.len(), 1);
}

#[test]
fn the_helpers_page_has_each_action_of_its_usage() {
    let usage = include_str!("../../../helper/src/cli.rs")
        .split("usage:")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap();
    let actions = usage
        .lines()
        .filter_map(|line| line.trim().strip_prefix("helper ")?.split(' ').next());
    let page = include_str!("../../../packaging/man/slurm-nsys-helper.8");
    assert_eq!(items(page, "Cm")[""], actions.map(String::from).collect());
}
