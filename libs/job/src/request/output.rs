//! Parses and expands `--nsys-output`, the pattern that names the report directory.

use slurm_nsys_protocol::text::quote;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::str::FromStr;

/// The values of the pattern's fields: `%j`, `%s`, `%x`, `%u`, `%A` and `%a`, in this order.
#[derive(Clone, Debug, Default)]
pub struct JobNames {
    pub job: Vec<u8>,
    pub step: Vec<u8>,
    pub name: Vec<u8>,
    pub user: Vec<u8>,
    pub array_job: Vec<u8>,
    pub array_task: Vec<u8>,
}

impl JobNames {
    /// Takes the other values from Slurm's variables in this process's environment.
    pub fn of_step(job: u32, step: &str) -> JobNames {
        let text = |name| env::var_os(name).map(OsString::into_vec);
        let digits = |number: u32| number.to_string().into_bytes();
        JobNames {
            job: digits(job),
            step: step.into(),
            name: text("SLURM_JOB_NAME").unwrap_or_default(),
            user: text("SLURM_JOB_USER").unwrap_or_else(|| digits(nix::unistd::getuid().as_raw())),
            array_job: text("SLURM_ARRAY_JOB_ID").unwrap_or(digits(job)),
            // This is what Slurm writes for %a outside an array.
            array_task: text("SLURM_ARRAY_TASK_ID").unwrap_or(digits(u32::MAX - 1)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Literal(char),
    Field { letter: char, width: usize },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputPattern(Vec<Part>);

/// Slurm pads numbers to at most this many digits.
const MAX_WIDTH: usize = 10;

impl OutputPattern {
    /// Returns the leading directories of the pattern whose names contain no field.
    pub fn fixed_part(&self) -> PathBuf {
        let literal = |part: &Part| {
            if let Part::Literal(c) = part {
                Some(*c)
            } else {
                None
            }
        };
        let start: String = self.0.iter().map_while(literal).collect();
        if start.chars().count() == self.0.len() {
            return start.into();
        }
        let end = start.rfind('/').map_or(0, |slash| slash + 1);
        start[..end].into()
    }

    pub fn expand(&self, names: &JobNames) -> PathBuf {
        let mut out = Vec::new();
        for part in &self.0 {
            match *part {
                Part::Literal(c) => out.extend(c.to_string().bytes()),
                Part::Field { letter, width } => {
                    let value = match letter {
                        'j' => &names.job,
                        's' => &names.step,
                        'x' => &names.name,
                        'u' => &names.user,
                        'A' => &names.array_job,
                        _ => &names.array_task,
                    };
                    if value.iter().all(u8::is_ascii_digit) {
                        out.resize(out.len() + width.saturating_sub(value.len()), b'0');
                    }
                    // A value such as the job's name must not be able to lead to another directory.
                    let only_dots = value.iter().all(|byte| *byte == b'.');
                    let sanitize = |byte: &u8| {
                        if only_dots || *byte == b'/' {
                            b'_'
                        } else {
                            *byte
                        }
                    };
                    out.extend(value.iter().map(sanitize));
                }
            }
        }
        OsString::from_vec(out).into()
    }
}

impl Default for OutputPattern {
    fn default() -> Self {
        let field = |letter| Part::Field { letter, width: 0 };
        let mut parts: Vec<Part> = "nsys-".chars().map(Part::Literal).collect();
        parts.extend([field('j'), Part::Literal('.'), field('s')]);
        OutputPattern(parts)
    }
}

impl FromStr for OutputPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("the value is empty. Name a folder, such as nsys-%j.%s.".into());
        }
        let mut parts = Vec::new();
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            if c != '%' {
                parts.push(Part::Literal(c));
                continue;
            }
            let mut width = 0;
            while let Some(digit) = chars.peek().and_then(|c| c.to_digit(10)) {
                width = (width * 10 + digit as usize).min(MAX_WIDTH);
                chars.next();
            }
            parts.push(match chars.next() {
                Some('%') => Part::Literal('%'),
                Some(letter @ ('j' | 's' | 'x' | 'u' | 'A' | 'a')) => Part::Field { letter, width },
                other => {
                    let field = format!("%{}", other.map(String::from).unwrap_or_default());
                    return Err(format!(
                        "unknown field {} in {}. Use %j %s %x %u %A %a, or %% for a percent \
                         sign.",
                        quote(&field),
                        quote(text)
                    ));
                }
            });
        }
        Ok(OutputPattern(parts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(pattern: &str, name: &str) -> PathBuf {
        let names = JobNames {
            job: b"12".into(),
            step: b"batch".into(),
            name: name.into(),
            user: b"ann".into(),
            array_job: b"10".into(),
            array_task: b"3".into(),
        };
        pattern.parse::<OutputPattern>().unwrap().expand(&names)
    }

    #[test]
    fn fields_expand_and_only_numbers_are_padded() {
        let path = expand("/%u/%x-%4j.%9s_%A_%a%%", "fit");
        assert_eq!(path, PathBuf::from("/ann/fit-0012.batch_10_3%"));
        assert_eq!("nsys-%j.%s".parse(), Ok(OutputPattern::default()));
    }

    #[test]
    fn a_job_name_cannot_leave_the_directory() {
        assert_eq!(expand("out/%x", "../%j"), PathBuf::from("out/.._%j"));
        assert_eq!(expand("out/%x", ".."), PathBuf::from("out/__"));
    }

    #[test]
    fn unknown_fields_are_refused() {
        for text in ["", "a%", "%q{HOME}", "%4", "%N"] {
            assert!(text.parse::<OutputPattern>().is_err(), "{text}");
        }
    }
}
