//! Lets one of a step's tasks on the node put a question to nsys or NVML for all of them.
//!
//! The tasks inherit one memory file, with a line for each answer. Whoever asks holds a lock on one
//! byte, which the question picks. Without that file, or without an answer in time, each task asks
//! for itself.

use nix::fcntl::{FcntlArg, fcntl};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// No more than this is read of the file.
const MAX_BYTES: u64 = 16 << 20;
/// A task that waits looks again after this long, or after a tenth of the time that it has waited.
const POLL: Duration = Duration::from_millis(4);

pub struct ProbeCache(Option<File>);

impl ProbeCache {
    pub fn new(file: Option<OwnedFd>) -> ProbeCache {
        ProbeCache(file.map(Into::into))
    }

    /// Returns the cached answer, or calls `ask` and caches its result. `question` holds all that
    /// the answer depends on. A task waits for at most `timeout` for another that is asking. A
    /// failure is not shared: the others then ask, all at once.
    pub fn once<T: Serialize + DeserializeOwned, E>(
        &self,
        question: impl Hash,
        timeout: Duration,
        ask: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let Some(file) = &self.0 else { return ask() };
        let mut hasher = DefaultHasher::new();
        question.hash(&mut hasher);
        let (line, start) = (
            Line {
                file,
                key: hasher.finish(),
            },
            Instant::now(),
        );
        let mut seen = 0;
        loop {
            let is_ours = line.lock(libc::F_WRLCK);
            if let Some(known) = line.read::<T>(&mut seen) {
                line.lock(libc::F_UNLCK);
                return known.map_or_else(ask, Ok);
            }
            if is_ours || start.elapsed() > timeout {
                let answer = ask();
                line.write(answer.as_ref().ok());
                line.lock(libc::F_UNLCK);
                return answer;
            }
            std::thread::sleep(POLL.max(start.elapsed() / 10));
        }
    }
}

/// One line of the file. It holds the key, and then the answer in JSON, or `null` after a failure.
struct Line<'a> {
    file: &'a File,
    key: u64,
}

impl Line<'_> {
    /// Such a lock belongs to the process, and so works though all tasks have the same open file.
    fn lock(&self, kind: i32) -> bool {
        let (l_type, l_start) = (kind as i16, (self.key >> 2) as i64);
        let byte = libc::flock {
            l_type,
            l_whence: libc::SEEK_SET as i16,
            l_start,
            l_len: 1,
            l_pid: 0,
        };
        fcntl(self.file, FcntlArg::F_SETLK(&byte)).is_ok()
    }

    /// Looks for the answer, but only if the file has grown beyond the length that was `seen`.
    fn read<T: DeserializeOwned>(&self, seen: &mut u64) -> Option<Option<T>> {
        *seen =
            Some(self.file.metadata().ok()?.len().min(MAX_BYTES)).filter(|length| length > seen)?;
        let mut bytes = vec![0; *seen as usize];
        self.file.read_exact_at(&mut bytes, 0).ok()?;
        let start = format!("{:x} ", self.key);
        String::from_utf8_lossy(&bytes)
            .lines()
            .find_map(|line| serde_json::from_str(line.strip_prefix(&start)?).ok())
    }

    /// The line starts with a line break, in case an earlier write was cut short.
    fn write(&self, answer: Option<&impl Serialize>) {
        if let Ok(json) = serde_json::to_string(&answer) {
            let _ = (&mut &*self.file).write(format!("\n{:x} {json}\n", self.key).as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(cache: &ProbeCache, question: &str, own: Result<&str, ()>) -> Result<String, ()> {
        cache.once(question, Duration::ZERO, || own.map(String::from))
    }

    #[test]
    fn an_answer_serves_the_same_question_only_and_survives_half_a_line() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"12ab \"cut \xff").unwrap();
        let answers = ProbeCache::new(Some(file.into()));
        assert_eq!(ask(&answers, "a", Ok("two\nlines")).unwrap(), "two\nlines");
        assert_eq!(ask(&answers, "b", Ok("other")).unwrap(), "other");
        assert_eq!(ask(&answers, "a", Ok("asked again")).unwrap(), "two\nlines");
    }

    #[test]
    fn after_a_failure_or_without_a_file_each_asks_for_itself() {
        for answers in [Some(tempfile::tempfile().unwrap().into()), None].map(ProbeCache::new) {
            assert_eq!(ask(&answers, "a", Err(())), Err(()));
            assert_eq!(
                ["one", "two"].map(|own| ask(&answers, "a", Ok(own)).unwrap()),
                ["one", "two"]
            );
        }
    }
}
