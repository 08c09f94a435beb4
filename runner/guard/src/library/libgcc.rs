//! Lets a program load a `libgcc_s` of its own, as Julia and conda's Python do.
//!
//! nsys's libraries load the system's copy at the start. The dynamic loader would hand that to
//! every later library that asks for the name, even to one that brings and needs a newer copy.
//! glibc has no interface to take a name back. So we change two words of its private record of that
//! copy, after checking that the record is laid out as it has been since glibc 2.4.

use crate::settings::{Key, Settings};
use core::ffi::{CStr, c_char, c_int, c_void};

const NAME: &CStr = c"libgcc_s.so.1";
const DT_NEEDED: usize = 1;
const DT_STRTAB: usize = 5;
const DT_SONAME: usize = 14;

/// An entry of an object's dynamic section.
#[repr(C)]
struct Entry {
    tag: usize,
    value: usize,
}

/// The start of glibc's `struct link_map`. The first five fields are public.
#[repr(C)]
struct Object {
    base: usize,
    path: *const c_char,
    dynamic: *const Entry,
    next: *mut Object,
    previous: *mut Object,
    itself: *mut Object,
    namespace: usize,
    /// This points to the first name under which the object was asked for.
    first_name: *mut *const c_char,
    entries_by_tag: [*const Entry; DT_SONAME + 1],
}

#[repr(C)]
struct Debugger {
    version: c_int,
    first: *mut Object,
}

unsafe extern "C" {
    static _r_debug: Debugger;
    fn backtrace(frames: *mut *mut c_void, count: c_int) -> c_int;
}

/// Lists the loaded objects. Those of the program's start are never unloaded.
fn objects() -> impl Iterator<Item = *mut Object> {
    // SAFETY: the loader keeps this list for debuggers.
    let first = Some(unsafe { _r_debug.first }).filter(|first| !first.is_null());
    core::iter::successors(first, |object| {
        // SAFETY: the same holds for each link.
        Some(unsafe { (**object).next }).filter(|next| !next.is_null())
    })
}

/// Returns the object's dynamic entry with this tag whose text is [`NAME`].
///
/// # Safety
/// The pointer must come from [`objects`].
unsafe fn entry_naming_libgcc(object: *mut Object, tag: usize) -> Option<*const Entry> {
    // SAFETY: a dynamic section ends with tag 0, and its texts are offsets into its string table.
    unsafe {
        let (dynamic, base) = (
            Some((*object).dynamic).filter(|it| !it.is_null())?,
            (*object).base,
        );
        let entries = || {
            (0..)
                .map(|index| dynamic.add(index))
                .take_while(|entry| (**entry).tag != 0)
        };
        let table = (*entries().find(|entry| (**entry).tag == DT_STRTAB)?).value;
        // The loader cannot add the base in a section that is read-only, such as the vDSO's.
        let table = if table < base { table + base } else { table };
        let text = |entry: *const Entry| CStr::from_ptr((table + (*entry).value) as *const c_char);
        entries().find(|entry| (**entry).tag == tag && text(*entry) == NAME)
    }
}

/// Call this before `main`.
pub fn hide_if_only_nsys_needs_it(settings: Settings) -> Option<()> {
    // SAFETY: all pointers come from the loader's list. The private fields are followed only once
    // two of them have proved to be where we expect them.
    unsafe {
        let is_of_nsys = |object: *mut Object| {
            let path = CStr::from_ptr((*object).path).to_bytes();
            let mut directories = settings
                .all(Key::Scratch)
                .chain(settings.all(Key::Directory));
            directories.any(|directory| path.starts_with(directory.to_bytes()))
        };
        if objects()
            .any(|object| entry_naming_libgcc(object, DT_NEEDED).is_some() && !is_of_nsys(object))
        {
            return None;
        }
        let (libgcc, soname) =
            objects().find_map(|object| Some((object, entry_naming_libgcc(object, DT_SONAME)?)))?;
        let is_as_expected = (*libgcc).itself == libgcc
            && (*libgcc).entries_by_tag[DT_SONAME] == soname
            && CStr::from_ptr(*(*libgcc).first_name) == NAME;
        is_as_expected.then_some(())?;
        // Symbols that both copies have still come from this one. A backtrace sets up its unwinder,
        // and makes libc use it too, so that no exception is handled by half of each.
        backtrace(&mut core::ptr::null_mut(), 1);
        *(*libgcc).first_name = (*libgcc).path;
        (*libgcc).entries_by_tag[DT_SONAME] = core::ptr::null();
    }
    Some(())
}
