//! The logic of leases: the first holder changes the node, and the last one restores it.
//!
//! An entry is written before its change and removed after its undo, and each undo can be repeated.
//! So wherever a helper is killed, the next one can finish its work. Each change is made under the
//! lock of its [`Lane`], through the [`Node`] trait. Start with [`take()`] and [`undo_unneeded`].

mod lane;
mod node;
mod perf_level;
mod take;
#[cfg(test)]
mod tests;
mod undo;

pub use lane::Lane;
pub use node::{Dcgm, Node, UnitState};
pub use perf_level::earlier_level;
pub use take::take;
pub use undo::{first_due, undo_unneeded};
