//! Encodes the messages between the plugin, the helper and the runner as `key=value` fields, each
//! of which ends in a NUL.
//!
//! Readers skip keys that they do not know, since the package may be upgraded between a write and
//! its read.

use std::fmt::Display;
use std::str::FromStr;

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    /// Writes one field. NULs are left out of the value, so that it cannot start another field.
    pub fn bytes(&mut self, key: &str, value: &[u8]) {
        self.0.extend(key.bytes());
        self.0.push(b'=');
        self.0.extend(value.iter().filter(|byte| **byte != 0));
        self.0.push(0);
    }

    pub fn text(&mut self, key: &str, value: impl Display) {
        self.bytes(key, value.to_string().as_bytes());
    }

    /// Writes one field for each value, and so none for an empty list or `None`.
    pub fn each(&mut self, key: &str, values: impl IntoIterator<Item = impl Display>) {
        for value in values {
            self.text(key, value);
        }
    }
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn values(&self, key: &str) -> impl Iterator<Item = &'a [u8]> {
        self.0
            .split(|byte| *byte == 0)
            .filter_map(move |field| field.strip_prefix(key.as_bytes())?.strip_prefix(b"="))
    }

    /// Returns the first value of this key, unparsed.
    pub fn bytes(&self, key: &str) -> Option<&'a [u8]> {
        self.values(key).next()
    }

    /// Returns every value of this key that parses.
    pub fn all<T: FromStr>(&self, key: &str) -> Vec<T> {
        self.values(key)
            .filter_map(|value| String::from_utf8_lossy(value).parse().ok())
            .collect()
    }

    /// Returns the first value of this key that parses.
    pub fn one<T: FromStr>(&self, key: &str) -> Option<T> {
        self.all(key).into_iter().next()
    }
}
