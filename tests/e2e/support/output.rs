//! What a script printed.

use std::fmt;

pub struct Output {
    pub script: String,
    pub code: i32,
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cut = |text: &str| text.chars().take(4000).collect::<String>();
        let (script, stdout, stderr) = (cut(&self.script), cut(&self.stdout), cut(&self.stderr));
        write!(
            f,
            "\n$ {script}\n--- status {}, stdout:\n{stdout}--- stderr:\n{stderr}",
            self.code
        )
    }
}

/// `srun --label` puts the rank in front.
fn is_ours(line: &str) -> bool {
    line.trim_start_matches(|c: char| c.is_ascii_digit() || ": ".contains(c))
        .starts_with("nsys: ")
}

impl Output {
    pub fn new(script: &str, output: std::process::Output) -> Output {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output {
            script: script.into(),
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            bytes: output.stdout,
        }
    }

    pub fn our_lines(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| is_ours(line)).collect()
    }

    /// The rest of stderr, without what differs between two runs of one command.
    pub fn other_lines(&self) -> Vec<String> {
        // srun prints these by chance: when it has to queue, and when a killed task's output is late.
        let by_chance = ["srun: job ", "srun: error: IO: Hey, you told me node"];
        let is_by_chance = |line: &str| by_chance.iter().any(|start| line.starts_with(start));
        let lines = self
            .stderr
            .lines()
            .filter(|line| !is_ours(line) && !is_by_chance(line));
        let tidy = |line: &str| {
            line.split("StepId=")
                .next()
                .unwrap_or_default()
                .replace("n2", "n1")
        };
        let mut lines: Vec<String> = lines.map(tidy).collect();
        // srun's own lines race with the task's.
        lines.sort_by_key(|line| line.starts_with("srun: "));
        lines
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> = self.stdout.lines().collect();
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        assert_eq!(self.code, code, "{self}");
        self
    }

    #[track_caller]
    pub fn fails(self) -> Output {
        // 124 and 137 come from the script's time limit.
        assert!(![0, 124, 137].contains(&self.code), "{self}");
        self
    }

    #[track_caller]
    pub fn prints(self, expected: &str) -> Output {
        assert_eq!(self.stdout, expected, "{self}");
        self
    }

    /// Exactly one `nsys:` line holds the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Output {
        assert_eq!(
            self.our_lines()
                .iter()
                .filter(|line| line.contains(text))
                .count(),
            1,
            "{text:?}{self}"
        );
        self
    }

    /// For the commands, whose lines do not start with `nsys:`.
    #[track_caller]
    pub fn complains(self, text: &str) -> Output {
        assert!(self.stderr.contains(text), "{text:?}{self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Output {
        assert!(!self.stderr.contains(text), "{text:?}{self}");
        self
    }
}
