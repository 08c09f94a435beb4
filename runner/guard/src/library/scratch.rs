//! Reads the runner's settings, and leaves notes for the runner.

use super::sys::{self, Strings};
use crate::clash::Clash;
use crate::environment::{Text, value_of};
use crate::settings::{FILE, Key, NOTES, SCRATCH_VARIABLE, Settings};
use core::ffi::c_int;

/// The settings, and the pid of the process that has read them. This is written once, before the
/// program can start a thread.
static mut OPENED: Option<(Settings<'static>, c_int)> = None;

fn settings_path(scratch: &[u8]) -> Option<Text> {
    Text::of([scratch, b"/", FILE.as_bytes()])
}

/// Call this only from the constructor.
pub fn open(environment: Strings) -> Option<()> {
    let path = settings_path(value_of(environment.iter(), SCRATCH_VARIABLE)?)?;
    let settings = Settings(sys::map(path.as_c_str())?);
    // SAFETY: see `OPENED`.
    unsafe { OPENED = Some((settings, sys::pid())) };
    Some(())
}

pub fn settings() -> Option<Settings<'static>> {
    // SAFETY: see `OPENED`.
    unsafe { OPENED }.map(|(settings, _)| settings)
}

/// A child that was forked without `exec` has none of nsys's threads.
pub fn is_forked_child() -> bool {
    // SAFETY: see `OPENED`.
    unsafe { OPENED }.is_some_and(|(_, pid)| pid != sys::pid())
}

/// Scratch may have been removed, or this process may have changed its root or its user.
pub fn is_in_reach(settings: Settings) -> bool {
    settings_path(settings.get(Key::Scratch)).is_some_and(|path| sys::exists(path.as_c_str()))
}

pub fn note_about_program(clash: Clash) {
    if let Some((_, name)) = sys::own_program(&mut [0; 4096]) {
        note(clash.letter(), name);
    }
}

pub fn note(letter: u8, subject: &[u8]) {
    let path = |settings: Settings| {
        Text::of([
            settings.get(Key::Scratch),
            b"/",
            NOTES.as_bytes(),
            &[b'/', letter],
            subject,
        ])
    };
    if let Some(path) = settings().and_then(path) {
        sys::create_empty(path.as_c_str());
    }
}
