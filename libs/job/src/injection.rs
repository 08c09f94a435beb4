//! Records the changes that nsys makes to a program's environment, so that they can be undone.
//!
//! An srun inside a profiled program would copy them to its tasks, which would then join the outer
//! profile. So the runner lists them in its scratch directory, and the plugin undoes them in each
//! Slurm command that runs under that profile.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// nsys sets this variable to its scratch directory in the program's environment.
pub const SCRATCH_VARIABLE: &str = "NSYS_AGENT_TMP_DIR";
/// The name of the file in that directory that lists the changes.
pub const FILE: &str = "slurm-nsys-injected";

/// This file in the same directory lists the notices about flags that nsys has rejected, as JSON.
pub const REJECTED_FILE: &str = "slurm-nsys-rejected";

/// One variable that nsys has set. `before` is `None` if it was unset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub name: OsString,
    pub before: Option<OsString>,
    pub after: OsString,
}

/// Splits a colon-separated list, such as `LD_PRELOAD`.
fn entries(list: &OsStr) -> impl Iterator<Item = &[u8]> {
    list.as_bytes().split(|byte| *byte == b':')
}

impl Change {
    /// Returns the variable's value without what nsys added, or `None` if it should be unset.
    /// Entries that the program has added since are kept.
    pub fn undo(&self, current: &OsStr) -> Option<OsString> {
        if current == self.after {
            return self.before.clone();
        }
        let before = self.before.clone().unwrap_or_default();
        let added = |entry: &[u8]| {
            entries(&self.after).any(|other| other == entry)
                && !entries(&before).any(|other| other == entry)
        };
        let kept: Vec<&[u8]> = entries(current).filter(|entry| !added(entry)).collect();
        Some(OsString::from_vec(kept.join(&b':')))
    }
}

/// Encodes each change as three fields that end in a NUL: name, before and after. The second starts
/// with `=` if the variable was set, which tells an empty value from none.
pub fn encode(changes: &[Change]) -> Vec<u8> {
    let mut out = Vec::new();
    for change in changes {
        out.extend(change.name.as_bytes());
        out.push(0);
        if let Some(before) = &change.before {
            out.push(b'=');
            out.extend(before.as_bytes());
        }
        out.push(0);
        out.extend(change.after.as_bytes());
        out.push(0);
    }
    out
}

pub fn decode(bytes: &[u8]) -> Vec<Change> {
    let fields: Vec<&[u8]> = bytes.split(|byte| *byte == 0).collect();
    let owned = |bytes: &[u8]| OsString::from_vec(bytes.to_vec());
    let change = |fields: &[&[u8]]| Change {
        name: owned(fields[0]),
        before: fields[1].strip_prefix(b"=").map(owned),
        after: owned(fields[2]),
    };
    fields.chunks_exact(3).map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn preload(before: Option<&str>, after: &str) -> Change {
        Change {
            name: "LD_PRELOAD".into(),
            before: before.map(Into::into),
            after: after.into(),
        }
    }

    #[test]
    fn an_untouched_variable_goes_back_to_what_it_was() {
        assert_eq!(preload(None, "n.so").undo("n.so".as_ref()), None);
        assert_eq!(
            preload(Some("u.so"), "u.so:n.so").undo("u.so:n.so".as_ref()),
            Some("u.so".into())
        );
    }

    #[test]
    fn entries_that_the_script_added_stay() {
        let change = preload(Some("u.so"), "u.so:n.so");
        assert_eq!(
            change.undo("x.so:u.so:n.so".as_ref()),
            Some("x.so:u.so".into())
        );
    }

    #[test]
    fn the_list_tells_unset_from_empty() {
        let changes = [preload(None, "a"), preload(Some(""), "b")];
        assert_eq!(decode(&encode(&changes)), changes);
    }
}
