//! What the tests share.

mod driver;
mod evidence;
mod gpu_node;
mod helper;
mod output;
mod rank;
mod selftest;
mod site;
mod terminal;
mod user;

pub use driver::{DEVICE, NewDriver};
pub use gpu_node::{GRANT_ALL, GpuNode, LEASES, changes_on, gpu, names_in};
pub use helper::{ACQUIRE, Client, HELPER, Step};
pub use output::Output;
pub use rank::Rank;
pub use selftest::Selftest;
pub use site::{PLUGSTACK, POLICY, Site, assert_nodes_are_healthy, nsys_hangs_when_it_samples};
pub use terminal::Terminal;
pub use user::{Background, IMPORTER, User};

use std::time::{Duration, Instant};

/// How long anything may take. Only a failure waits that long.
pub const PATIENCE: Duration = Duration::from_secs(360);

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// In the VM, the guest's.
pub fn kernel_level() -> i32 {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

/// Whether the kernel lets users sample. If not, the test cannot check samples, and CI fails.
pub fn kernel_allows_samples() -> bool {
    let level = kernel_level();
    if level > 2 {
        let why =
            format!("skipped a check of CPU samples: this host's perf_event_paranoid is {level}\n");
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{why}");
        // The test harness hides eprintln.
        std::io::Write::write_all(&mut std::io::stderr(), why.as_bytes()).unwrap();
    }
    level <= 2
}

/// The mean of the ratios, and the half width of its 95% confidence interval.
pub fn mean_ratio(pairs: impl Iterator<Item = (f64, f64)>) -> String {
    let ratios: Vec<f64> = pairs.map(|(ours, base)| ours / base).collect();
    let count = ratios.len() as f64;
    let mean = ratios.iter().sum::<f64>() / count;
    let variance = ratios
        .iter()
        .map(|ratio| (ratio - mean).powi(2))
        .sum::<f64>()
        / (count - 1.0);
    // Student's t, to within 1% from four rounds on.
    let freedom = count - 1.0;
    let t = 1.96 + 2.37 / freedom + 2.82 / freedom.powi(2) + 2.56 / freedom.powi(3);
    format!("{mean:.3} ± {:.3}", t * (variance / count).sqrt())
}
