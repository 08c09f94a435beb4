//! The format of what the plugin, the helper and the runner tell each other: `key=value`
//! fields, each ended by a NUL. Readers skip keys that they do not know, since an upgrade
//! may fall between writer and reader.

use std::fmt::Display;
use std::str::FromStr;

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn bytes(&mut self, key: &str, value: &[u8]) {
        self.0.extend(
            key.bytes()
                .chain([b'='])
                .chain(value.iter().copied().filter(|byte| *byte != 0))
                .chain([0]),
        );
    }

    pub fn text(&mut self, key: &str, value: impl Display) {
        self.bytes(key, value.to_string().as_bytes());
    }

    /// One field for each value.
    pub fn each(&mut self, key: &str, values: impl IntoIterator<Item = impl Display>) {
        values.into_iter().for_each(|value| self.text(key, value));
    }
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn values(&self, key: &str) -> impl Iterator<Item = &'a [u8]> {
        self.0
            .split(|byte| *byte == 0)
            .filter_map(move |field| field.strip_prefix(key.as_bytes())?.strip_prefix(b"="))
    }

    pub fn bytes(&self, key: &str) -> Option<&'a [u8]> {
        self.values(key).next()
    }

    pub fn all<T: FromStr>(&self, key: &str) -> Vec<T> {
        self.values(key)
            .filter_map(|value| String::from_utf8_lossy(value).parse().ok())
            .collect()
    }

    pub fn one<T: FromStr>(&self, key: &str) -> Option<T> {
        self.all(key).into_iter().next()
    }
}
