//! Shows the findings, to a person or to a script.

use super::finding::{Check, Finding, State, Who};
use serde::Serialize;
use slurm_nsys_protocol::text::clean;

/// In a terminal narrower than this, lines are not wrapped, since too little width would be left
/// for the text.
const MIN_WIDTH: usize = 60;

#[derive(Serialize)]
pub struct Report {
    pub format_version: u32,
    pub node: String,
    /// This is true if Slurm runs jobs on the node.
    pub compute_node: bool,
    pub uid: u32,
    pub job: Option<u32>,
    /// The worst state of any finding.
    pub state: State,
    pub findings: Vec<Finding>,
}

impl Report {
    /// Formats the report for a person. With no `width`, as in a pipe, lines stay whole so that
    /// grep can match them.
    pub fn text(&self, width: Option<usize>) -> String {
        let id_width = Check::IDS
            .iter()
            .map(|id| id.len())
            .max()
            .unwrap_or_default();
        let mut out = format!("{}\n", self.verdict());
        let mut add = |head: String, text: &str| {
            let text_width = width
                .filter(|width| *width >= MIN_WIDTH)
                .map_or(usize::MAX, |width| width - head.len());
            out += &format!(
                "{head}{}\n",
                wrap(text, text_width).join(&format!("\n{:1$}", "", head.len()))
            );
        };
        let mut last = None;
        for finding in &self.findings {
            if last.replace(finding.state) != Some(finding.state) || finding.needs_attention() {
                add(String::new(), "");
            }
            add(
                format!("{:8} {:id_width$}  ", finding.state.name(), finding.id.id()),
                &finding.evidence,
            );
            if let Some((fix, who)) = finding.fix.as_ref().zip(finding.who) {
                let who = if who == Who::User {
                    "fix (you)"
                } else {
                    "fix (operators)"
                };
                add(format!("{:8} {who:id_width$}  ", ""), fix);
            }
        }
        if !self.compute_node {
            out += "\nThis is not a compute node. For one of those, run: srun slurm-nsys doctor\n";
        }
        out
    }

    fn verdict(&self) -> String {
        let count = |state, one: &str, many: &str| match self
            .findings
            .iter()
            .filter(|finding| finding.state == state)
            .count()
        {
            0 => None,
            1 => Some(format!("1 {one}")),
            count => Some(format!("{count} {many}")),
        };
        let counts = [
            count(State::Problem, "problem", "problems").or(Some("no problem found".into())),
            count(State::Warning, "warning", "warnings"),
            count(
                State::Unknown,
                "check with no answer",
                "checks with no answer",
            ),
        ];
        let job = self.job.map_or(String::new(), |job| format!(", job {job}"));
        format!(
            "{}{job}: {}.",
            clean(&self.node, 255),
            counts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        )
    }
}

/// Breaks a text into lines. A word is never cut, so that a path can be copied.
fn wrap(text: &str, text_width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines
            .last_mut()
            .filter(|line| line.chars().count() + word.chars().count() < text_width)
        {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.into()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_wrapped_lines_and_no_control_character() {
        let findings = vec![
            Check::Scratch
                .is(
                    State::Warning,
                    "the folder /tmp/\x1b[2J is far too small for this.",
                )
                .fix(Who::User, "Free\nit."),
            Check::Perf.ok("fine"),
            Check::Timer.ok("too"),
        ];
        let (node, state) = ("n1".into(), State::Warning);
        let report = Report {
            format_version: 1,
            node,
            compute_node: true,
            uid: 7,
            job: Some(3),
            state,
            findings,
        };
        let expected = "n1, job 3: no problem found, 1 warning.

warning  scratch          the folder /tmp/\\u{1b}[2J is far
                          too small for this.
         fix (you)        Free\\nit.

ok       perf             fine
ok       timer            too
";
        assert_eq!(report.text(Some(60)), expected);
    }
}
