//! Checks that Slurm loads the plugin, and loads it in the right order.

use super::finding::{Check, Finding, State, Who};
use super::plugstack::{self, Line, Stack};
use super::probe::Answer;
use super::slurm::Release;
use crate::install_paths;
use slurm_nsys_node::slurm_conf::Conf;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Plugin {
    stack: Stack,
    /// The Slurm release that the plugin was built for. This is `None` if the plugin is not listed,
    /// or its file was not found.
    built_for: Option<Result<Release, String>>,
    /// The directory in which the plugin looks for the other programs.
    pub libexec: Option<PathBuf>,
}

pub fn gather(conf: &Conf) -> Plugin {
    let stack = Stack::read(conf);
    let path = stack
        .ours()
        .next()
        .map(|line| line.path.clone())
        .filter(|path| path.is_absolute());
    let libexec = |path: &Path| {
        Some(
            path.canonicalize()
                .ok()?
                .ancestors()
                .nth(3)?
                .join(install_paths::LIBEXEC),
        )
    };
    Plugin {
        built_for: path.as_deref().map(plugstack::built_for),
        libexec: path.as_deref().and_then(libexec),
        stack,
    }
}

/// Judges the plugin. `prefix` is where this command is installed, and serves to word a fix.
pub fn findings(plugin: &Plugin, slurm: &Answer<Release>, prefix: &Path) -> Vec<Finding> {
    let stack = &plugin.stack;
    let Some(line) = stack.ours().next() else {
        return vec![not_listed(stack, prefix)];
    };
    [
        listed(stack, line),
        version(line, plugin.built_for.as_ref(), slurm),
    ]
    .into_iter()
    .chain(order(stack))
    .collect()
}

fn not_listed(stack: &Stack, prefix: &Path) -> Finding {
    let problem = |why: String, fix: String| {
        Check::PluginListed
            .is(State::Problem, format!("srun has no --nsys: {why}."))
            .fix(Who::Operator, fix)
    };
    let is_cut_off = |line: &&Line| line.keyword == "include" && line.has_carriage_return();
    match (
        stack
            .lines
            .iter()
            .find(|line| line.is_ours())
            .or(stack.lines.iter().find(is_cut_off)),
        &stack.unreadable[..],
    ) {
        (Some(line), _) if line.has_carriage_return() => problem(
            format!(
                "{} ends in a carriage return, which Slurm takes for a part of the path",
                line.place
            ),
            "Save that file with LF line ends.".into(),
        ),
        (Some(line), _) => problem(
            format!("Slurm ignores {}", line.place),
            "Start that line with: optional".into(),
        ),
        (None, [why, ..]) => problem(
            why.clone(),
            "Make it a file that all users can read.".into(),
        ),
        (None, []) => problem(
            format!(
                "neither {} nor a file that it includes lists spank_nsys.so",
                stack.path.display()
            ),
            format!(
                "Add this as the first line to it: include {}",
                prefix.join("share/slurm-nsys/*.conf").display()
            ),
        ),
    }
}

fn listed(stack: &Stack, line: &Line) -> Finding {
    let warning = |evidence: String, fix: &str| {
        Check::PluginListed
            .is(State::Warning, evidence)
            .fix(Who::Operator, fix)
    };
    match stack.ours().nth(1) {
        Some(again) => warning(
            format!(
                "the plugin is listed at {} and at {}, so each srun complains of its options.",
                line.place, again.place
            ),
            "Remove the second line.",
        ),
        None if line.keyword == "required" => warning(
            format!(
                "the plugin is required at {}, so after an upgrade of Slurm all jobs will fail.",
                line.place
            ),
            "Make it optional.",
        ),
        None => Check::PluginListed.ok(&line.place),
    }
}

fn version(
    line: &Line,
    built_for: Option<&Result<Release, String>>,
    slurm: &Answer<Release>,
) -> Finding {
    let (check, path) = (Check::PluginVersion, line.path.display());
    match (built_for, slurm) {
        (None, _) => check
            .is(
                State::Unknown,
                format!("{path} was not found in the folders where Slurm usually has its plugins."),
            )
            .fix(
                Who::Operator,
                format!("Give its whole path at {}.", line.place),
            ),
        (Some(Err(flaw)), _) => check
            .is(
                State::Problem,
                format!("srun has no --nsys: {path} {flaw}."),
            )
            .fix(
                Who::Operator,
                format!(
                    "Install slurm-nsys on this host, or correct {}.",
                    line.place
                ),
            ),
        (Some(Ok(_)), Err(why)) => check.unanswered(why),
        (Some(Ok(own)), Ok(slurm)) if own == slurm => {
            check.ok(format!("built for this Slurm, {slurm}"))
        }
        (Some(Ok(own)), Ok(slurm)) => check
            .is(
                State::Problem,
                format!(
                    "srun has no --nsys: {path} is built for Slurm {own}, and this is {slurm}."
                ),
            )
            .fix(
                Who::Operator,
                format!("Build and install it again: make install SLURM_VERSION={slurm}"),
            ),
    }
}

fn order(stack: &Stack) -> Option<Finding> {
    let pyxis = stack.lines.iter().position(Line::is_pyxis)?;
    if stack.lines[..pyxis]
        .iter()
        .any(|line| line.is_ours() && line.is_loaded())
    {
        return Some(Check::PluginOrder.ok("ahead of pyxis"));
    }
    let evidence = format!(
        "pyxis comes first, at {}, so tasks in its containers cannot be profiled.",
        stack.lines[pyxis].place
    );
    let fix = format!(
        "List spank_nsys.so ahead of pyxis: move its line, or the include that names it, to the \
         top of {}.",
        stack.path.display()
    );
    Some(
        Check::PluginOrder
            .is(State::Problem, evidence)
            .fix(Who::Operator, fix),
    )
}
