//! The node's lease state: a directory of empty files, each of whose names is one [`Entry`].
//!
//! An entry is created or removed in one system call and takes no disk block. So a kill cannot
//! leave half an entry, a full `/run` cannot stop an undo, and there is no content to corrupt.

mod entry;
mod name;
mod state;

pub use entry::{Entry, Fact, Who};
pub use state::{DIRECTORY, is_locked, now, read, suspension_link};
