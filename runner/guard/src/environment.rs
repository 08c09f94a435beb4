//! Adds nsys's variables to the environment of a new program, or takes them out.

use crate::settings::{Key, SCRATCH_VARIABLE, Settings};
use core::ffi::CStr;

const PRELOAD: &[u8] = b"LD_PRELOAD";

/// A C string of limited length, built in place.
pub struct Text {
    bytes: [u8; 4096],
    length: usize,
}

impl Text {
    /// Returns `None` if the parts are too long.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Option<Text> {
        let mut text = Text {
            bytes: [0; 4096],
            length: 0,
        };
        for part in parts {
            let end = text.length + part.len();
            text.bytes.get_mut(text.length..end)?.copy_from_slice(part);
            text.length = end;
        }
        (text.length < text.bytes.len()).then_some(text)
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

fn name_of(entry: &CStr) -> &[u8] {
    entry
        .to_bytes()
        .split(|byte| *byte == b'=')
        .next()
        .unwrap_or_default()
}

pub fn value_of<'a>(mut entries: impl Iterator<Item = &'a CStr>, name: &[u8]) -> Option<&'a [u8]> {
    entries.find_map(|entry| entry.to_bytes().strip_prefix(name)?.strip_prefix(b"="))
}

fn libraries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| b": ".contains(byte))
        .filter(|library| !library.is_empty())
}

/// The `NAME=value` entries that a program passes to `exec`.
#[derive(Clone, Copy)]
pub struct Environment<'a, Entries> {
    pub entries: Entries,
    pub settings: Settings<'a>,
}

impl<'a, Entries: Iterator<Item = &'a CStr> + Clone> Environment<'a, Entries> {
    fn preloaded(&self) -> impl Iterator<Item = &'a [u8]> + use<'a, Entries> {
        libraries(value_of(self.entries.clone(), PRELOAD).unwrap_or_default())
    }

    fn is_ours(&self, library: &[u8]) -> bool {
        libraries(self.settings.get(Key::Preload)).any(|ours| ours == library)
    }

    pub fn loads_nsys(&self) -> bool {
        self.preloaded().any(|library| self.is_ours(library))
    }

    /// Returns whether nsys was dropped by accident, as by `env -i` or by a new `LD_PRELOAD`. To
    /// unset only `LD_PRELOAD` is the way to drop it on purpose.
    pub fn has_lost_nsys(&self) -> bool {
        let has_variables = value_of(self.entries.clone(), SCRATCH_VARIABLE).is_some();
        match (has_variables, self.loads_nsys()) {
            (true, false) => self.preloaded().next().is_some(),
            (has_variables, _) => !has_variables,
        }
    }

    /// Returns the `LD_PRELOAD` entry with the user's own libraries, and with nsys's if `traced`.
    pub fn preload(&self, traced: bool) -> Option<Text> {
        let own = self.preloaded().filter(|library| !self.is_ours(library));
        let all = own.chain(traced.then(|| self.settings.get(Key::Preload)));
        let separated = all.flat_map(|library| [b":", library]).skip(1);
        Text::of([PRELOAD, b"="].into_iter().chain(separated))
    }

    /// Returns the entries with nsys's variables if `traced`, and otherwise without them.
    pub fn rebuilt<'b>(
        &'b self,
        traced: bool,
        preload: &'b Text,
    ) -> impl Iterator<Item = &'b CStr> {
        let ours = || self.settings.all(Key::Variable);
        let stays = move |entry: &&CStr| {
            name_of(entry) != PRELOAD
                && (traced || ours().all(|own| name_of(own) != name_of(entry)))
        };
        let is_missing =
            move |own: &&CStr| traced && value_of(self.entries.clone(), name_of(own)).is_none();
        let preload = Some(preload.as_c_str()).filter(|entry| *entry != c"LD_PRELOAD=");
        let others = self
            .entries
            .clone()
            .filter(stays)
            .chain(ours().filter(is_missing));
        others.map(|entry| -> &'b CStr { entry }).chain(preload)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ffi::CString;

    const SETTINGS: Settings = Settings(b"P/s/guard.so:/s/nsys.so\0VNSYS_AGENT_TMP_DIR=/s\0VQ=1\0");
    const TRACED: &str = "A=b NSYS_AGENT_TMP_DIR=/s Q=1 LD_PRELOAD=u.so:/s/guard.so:/s/nsys.so";

    /// Returns whether the environment has lost nsys, and what it becomes.
    fn rebuilt(text: &str, traced: bool) -> (bool, String) {
        let entries: Vec<CString> = text.split_whitespace().flat_map(CString::new).collect();
        let environment = Environment {
            entries: entries.iter().map(CString::as_c_str),
            settings: SETTINGS,
        };
        let preload = environment.preload(traced).unwrap();
        let after: Vec<_> = environment
            .rebuilt(traced, &preload)
            .flat_map(CStr::to_str)
            .collect();
        (environment.has_lost_nsys(), after.join(" "))
    }

    #[test]
    fn nsys_is_put_back_behind_the_users_own_libraries() {
        for lost in [
            "A=b LD_PRELOAD=u.so",
            "A=b NSYS_AGENT_TMP_DIR=/s Q=1 LD_PRELOAD=u.so",
        ] {
            assert_eq!(rebuilt(lost, true), (true, TRACED.into()));
        }
        assert!(rebuilt("", true).0);
    }

    #[test]
    fn to_unset_the_preloads_is_no_accident() {
        assert!(!rebuilt(TRACED, true).0 && !rebuilt("NSYS_AGENT_TMP_DIR=/s", true).0);
    }

    #[test]
    fn only_what_was_added_is_taken_out() {
        assert_eq!(rebuilt(TRACED, false).1, "A=b LD_PRELOAD=u.so");
        assert_eq!(rebuilt("Q=2 QQ=3 LD_PRELOAD=/s/nsys.so", false).1, "QQ=3");
    }

    #[test]
    fn a_text_without_room_for_its_nul_is_refused() {
        assert!(Text::of([&[b'x'; 4095][..]]).is_some() && Text::of([&[b'x'; 4096][..]]).is_none());
    }
}
