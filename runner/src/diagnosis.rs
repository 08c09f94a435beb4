//! What is wrong, and what to do about it. The runner prints both in one line, and `doctor` shows them apart.

use std::fmt;

/// Each part is one or more whole sentences.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnosis {
    pub cause: String,
    pub fix: String,
}

impl Diagnosis {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Diagnosis {
        Diagnosis {
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// Puts what is lost in front of the cause.
    pub fn costing(self, lost: &str) -> Diagnosis {
        Diagnosis {
            cause: format!("{lost}: {}", self.cause),
            ..self
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}{}{}",
            self.cause,
            if self.fix.is_empty() { "" } else { " " },
            self.fix
        )
    }
}

impl From<Diagnosis> for String {
    fn from(diagnosis: Diagnosis) -> String {
        diagnosis.to_string()
    }
}
