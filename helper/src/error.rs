//! The helper's error type.

/// An error is a lower-case clause, which the runner puts at the end of one of its own sentences.
pub type Result<T = ()> = std::result::Result<T, String>;

/// Returns a function for `map_err` that puts `what` in front of the error.
pub fn because<E: std::fmt::Display>(what: &str) -> impl FnOnce(E) -> String + '_ {
    move |error| format!("{what}: {error}")
}
