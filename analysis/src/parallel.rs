//! Works on many reports at once, behind a progress bar.

use indicatif::{ProgressBar, ProgressStyle};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// A login node has many CPUs, but also many users who share them.
const MAX_DEFAULT_JOBS: usize = 8;

pub fn threads(jobs: Option<NonZeroUsize>) -> usize {
    let cpus = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    jobs.map_or(cpus.min(MAX_DEFAULT_JOBS), NonZeroUsize::get)
}

/// Returns a bar that draws on stderr, and only if that is a terminal.
pub fn progress_bar(title: &str, length: usize) -> ProgressBar {
    let bar = ProgressBar::new(length as u64);
    let template = format!("{title} [{{wide_bar}}] {{pos}}/{{len}} {{elapsed}}");
    if let Ok(style) = ProgressStyle::with_template(&template) {
        bar.set_style(style.progress_chars("=> "));
    }
    if !bar.is_hidden() {
        bar.tick();
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}

/// Runs `work` on each item, in `jobs` threads. Each result goes to `take` as it comes, on the
/// calling thread, so that few are in memory at once. `take` may print.
pub fn for_each<T: Sync, R: Send>(
    title: &str,
    items: &[T],
    jobs: Option<NonZeroUsize>,
    work: impl Fn(&T) -> R + Sync,
    mut take: impl FnMut(&T, R),
) {
    let (jobs, bar) = (threads(jobs), progress_bar(title, items.len()));
    let mut take = |item, result| {
        bar.suspend(|| take(item, result));
        bar.inc(1);
    };
    let (next, work, (sender, results)) = (&AtomicUsize::new(0), &work, mpsc::sync_channel(0));
    thread::scope(|scope| {
        let start = |sender: mpsc::SyncSender<_>| {
            let worker = move || {
                while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
                    let _ = sender.send((item, work(item)));
                }
            };
            thread::Builder::new().spawn_scoped(scope, worker)
        };
        // A login node may limit a user's threads, so the work goes on with those that could start.
        let _ = (0..jobs.min(items.len()))
            .take_while(|_| start(sender.clone()).is_ok())
            .count();
        drop(sender);
        for (item, result) in results {
            take(item, result);
        }
    });
    // Items are left over only if no thread could start.
    for item in items.iter().skip(next.load(Ordering::Relaxed)) {
        take(item, work(item));
    }
    bar.finish_and_clear();
}
