//! Each hang and each limit of a capture, on a fake clock.

mod hangs;
mod imports;
mod limits;
mod simulation;
mod windows;
