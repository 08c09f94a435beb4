//! Converts, reads and summarises the reports that profiled jobs leave.
//!
//! This crate runs after the job, as the user, usually on a login node. It is the only crate that
//! uses SQLite. It parses no command line and prints nothing but a progress bar: the `slurm-nsys`
//! command passes it [`Options`], and prints what it returns.
//!
//! # The flow of data
//!
//! 1. [`input`] turns the user's paths into ranks, each with its manifest and its captures.
//! 2. [`export`] gets an SQLite database for each capture, by running `nsys export` if need be. It
//!    caches what an analysis has extracted from that database.
//! 3. [`read`] turns the rows of a database into a stream of [`read::Event`]s for a
//!    [`read::EventSink`].
//! 4. [`digest`] has the first such sink. It reduces the events of each capture to sums, and to the
//!    rounds of each worker.
//! 5. [`summary`] merges the digests of all ranks into a [`summary::Summary`], and [`findings`]
//!    compares their workers.
//! 6. [`show`] writes a summary for the screen, or as JSON, CSV or a web page.
//!
//! [`diff`] compares two summaries, and [`timeline`] writes the same events as a Perfetto trace.
//! [`catalogue`] finds the run that the user means, and [`convert`] turns raw captures into reports.
//! [`engine`] spreads the work on captures over threads or over the tasks of a Slurm step, and
//! [`cleanup`] makes sure that Ctrl-C leaves no process or export behind.
//!
//! # Writing another analysis
//!
//! An analysis is a sink. This one finds the longest kernel of a capture:
//!
//! ```no_run
//! use slurm_nsys_analysis::read::{self, Database, Event, EventKind, EventSink};
//!
//! #[derive(Default)]
//! struct LongestKernel {
//!     ns: i64,
//! }
//!
//! impl EventSink for LongestKernel {
//!     // This analysis ignores names.
//!     type Name = ();
//!
//!     fn name(&mut self, _: EventKind, _: &str) {}
//!
//!     fn add(&mut self, event: Event<()>) -> std::io::Result<()> {
//!         if event.kind == EventKind::Kernel {
//!             self.ns = self.ns.max(event.duration());
//!         }
//!         Ok(())
//!     }
//! }
//!
//! let database = Database::open("rank0000.sqlite".as_ref())?;
//! let mut longest = LongestKernel::default();
//! read::events(&database, &mut longest)?;
//! println!("The longest kernel took {} ns.", longest.ns);
//! # Ok::<(), read::Error>(())
//! ```
//!
//! To run it on reports and raw captures too, implement [`export::Extract`] for its result, and get
//! the database from [`export::Exporter::with_export`].

#![forbid(unsafe_code)]

pub mod catalogue;
pub mod cleanup;
pub mod convert;
pub mod diff;
pub mod digest;
pub mod engine;
pub mod export;
pub mod findings;
pub mod input;
mod kept;
mod kernel_names;
mod options;
pub mod parallel;
pub mod read;
pub mod show;
mod statistics;
pub mod summary;
pub mod text;
pub mod timeline;
mod tool;
mod units;

pub use options::Options;
pub use statistics::Figure;
