//! Runs nsys for one task.
//!
//! [`setup`] chooses an nsys and its flags, and [`launch`] has it start the program. Both work on a
//! [`session::Session`], which is one nsys with its [`scratch`] directory. After the capture,
//! [`results`] saves what nsys has made, and [`messages`] explains what is missing. Each of the
//! other modules deals with one quirk of nsys, or with one kind of program. What the doctor also
//! needs to know about nsys is in `slurm_nsys_node::nsys`.

mod apptainer;
pub mod conversion;
pub mod guard;
mod image;
mod injection_links;
pub mod julia_wrapper;
pub mod launch;
pub mod leftovers;
pub mod log;
pub mod messages;
mod metrics;
mod perf;
mod preload;
mod program_environment;
pub mod results;
pub mod scratch;
pub mod session;
pub mod setup;
