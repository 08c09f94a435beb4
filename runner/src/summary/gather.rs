//! Digests all captures in parallel, behind a progress bar.

use super::digest::Digest;
use super::export::Exporter;
use super::inputs::{Capture, Input};
use indicatif::{ProgressBar, ProgressStyle};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// Hands each result to `take` as it comes, with its rank's index, so that few are in memory at once.
pub fn each_digest(
    ranks: &[Input],
    exporter: &Exporter,
    jobs: usize,
    mut take: impl FnMut(usize, &Capture, Result<Digest, String>),
) {
    let of_rank =
        ranks.iter().enumerate().map(|(index, rank)| rank.captures.iter().map(move |capture| (index, capture)));
    let work: Vec<(usize, &Capture)> = of_rank.flatten().collect();
    // It draws on stderr, and only if that is a terminal.
    let bar = ProgressBar::new(work.len() as u64);
    if let Ok(style) = ProgressStyle::with_template("Reading reports [{wide_bar}] {pos}/{len} {elapsed}") {
        bar.set_style(style.progress_chars("=> "));
    }
    if !bar.is_hidden() {
        bar.tick();
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    let (next, (sender, results)) = (&AtomicUsize::new(0), mpsc::sync_channel(0));
    thread::scope(|scope| {
        let work = &work;
        let start = |sender: mpsc::SyncSender<_>| {
            let worker = move || {
                while let Some((index, capture)) = work.get(next.fetch_add(1, Ordering::Relaxed)) {
                    let _ = sender.send((*index, *capture, exporter.digest(capture)));
                }
            };
            thread::Builder::new().spawn_scoped(scope, worker)
        };
        // A login node may limit a user's threads.
        let _ = (0..jobs.min(work.len())).take_while(|_| start(sender.clone()).is_ok()).count();
        drop(sender);
        for (index, capture, digest) in results {
            take(index, capture, digest);
            bar.inc(1);
        }
    });
    // Anything is left only if no thread could start.
    for (index, capture) in work.iter().skip(next.load(Ordering::Relaxed)) {
        take(*index, capture, exporter.digest(capture));
    }
    bar.finish_and_clear();
}
