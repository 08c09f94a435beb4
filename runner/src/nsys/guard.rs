//! Preloads `libnsys_guard.so` into the program, and explains the clashes that it has noted.
//!
//! The guard judges each new process of the task. The task's own program is judged here, before
//! nsys is started at all.

use super::session::Session;
use crate::context::Task;
use nsys_guard::clash::{Clash, LIMITS};
use nsys_guard::settings::{FILE, Key, NOTES, USES_NVTX};
use slurm_nsys_job::injection::Change;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::{Capture, Request};
use slurm_nsys_node::files::files_in;
use slurm_nsys_node::linked;
use slurm_nsys_node::nsys::compat;
use slurm_nsys_node::nsys::environment::PRELOAD;
use slurm_nsys_protocol::text::quote;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, fs, io};

const NAME: &str = "libnsys_guard.so";
const NVTX: &str = "NVTX_INJECTION64_PATH";
const SANITIZERS: [&str; 4] = ["libasan.", "libtsan.", "liblsan.", "libclang_rt.asan"];

/// Returns why the task's program must run without nsys, if it must.
pub fn foresee(task: &Task) -> Option<Notice> {
    let path = task.program.path();
    let name = path.file_name()?;
    let is_sanitizer = |library: &String| SANITIZERS.iter().any(|start| library.starts_with(start));
    let has_sanitizer = || linked::libraries(path).is_some_and(|all| all.iter().any(is_sanitizer));
    let clash = Clash::of(name.as_bytes(), |resource| task.state.soft_limit(resource))
        .or_else(|| has_sanitizer().then_some(Clash::Sanitizer))?;
    let (cause, fix) = describe(clash, &quote(&name.to_string_lossy()));
    Some(Notice::new(Code::ProgramNotTraced, cause, fix))
}

fn describe(clash: Clash, program: &str) -> (String, String) {
    let low_limit = |flag: &str, unit: u64| {
        let least = LIMITS
            .iter()
            .find(|limit| limit.0 == clash)
            .map_or(0, |limit| limit.2 / unit);
        (
            format!("ulimit {flag} is too low for nsys's libraries inside {program}."),
            format!("To trace it, raise that limit to {least} or more."),
        )
    };
    let (what, fix) = match clash {
        Clash::FileSize => return low_limit("-f", 1024),
        Clash::AddressSpace => return low_limit("-v", 1024),
        Clash::DataSize => return low_limit("-d", 1024),
        Clash::OpenFiles => return low_limit("-n", 1),
        Clash::Profiler => (
            "is a profiler itself, and two cannot share a program",
            "Remove it from the command, or pass --nsys=off.",
        ),
        Clash::Namespace => (
            "enters a namespace, which the kernel refuses to a process with nsys's threads",
            "",
        ),
        Clash::Sanitizer => (
            "uses a sanitizer, which fails beside nsys's libraries",
            "To trace it, build it without -fsanitize.",
        ),
        Clash::Threads => (
            "was refused a namespace, probably because nsys has threads in it",
            "Start it as env -u LD_PRELOAD PROGRAM.",
        ),
        Clash::Descriptors => (
            "closed or replaced nsys's descriptors. As nsys would have hung, it ended without its \
             libraries' destructors, and its later events may be missing",
            "Have it use close_range from libc, or start it as env -u LD_PRELOAD PROGRAM.",
        ),
    };
    (format!("{program} {what}."), fix.into())
}

/// Puts the guard between the user's preloads and nsys's. Returns false if it is not installed, as
/// in a container that does not mount it.
pub fn add_to_preloads(changes: &mut [Change]) -> bool {
    let library = env::current_exe().unwrap_or_default().with_file_name(NAME);
    let Some(change) = changes
        .iter_mut()
        .find(|change| change.name == PRELOAD)
        .filter(|_| library.is_file())
    else {
        return false;
    };
    let own = change.before.iter().filter(|own| !own.is_empty());
    let parts: Vec<&OsStr> = own
        .map(OsString::as_os_str)
        .chain([library.as_os_str(), added_by(change)])
        .collect();
    change.after = parts.join(OsStr::new(":"));
    true
}

/// Returns what follows the user's own libraries in `LD_PRELOAD`.
fn added_by(preload: &Change) -> &OsStr {
    let own = preload.before.as_ref().map_or(0, |own| own.len());
    let added = preload.after.as_bytes().get(own..).unwrap_or_default();
    OsStr::from_bytes(added.strip_prefix(b":").unwrap_or(added))
}

/// Tells the guard what has been added to the environment. Call this once `changes` name the links
/// in scratch.
pub fn write_settings(
    request: &Request,
    session: &Session,
    changes: &mut [Change],
) -> io::Result<()> {
    let scratch = session.scratch.path();
    let mut settings = Vec::new();
    let mut add =
        |key: Key, value: &OsStr| settings.extend([&[key as u8], value.as_bytes(), &[0]].concat());
    add(Key::Scratch, scratch.as_os_str());
    for directory in &session.links.directories {
        add(Key::Directory, directory.as_os_str());
    }
    let preload = changes
        .iter()
        .find(|change| change.name == PRELOAD)
        .map(added_by)
        .unwrap_or_default();
    add(Key::Preload, preload);

    let traces_forks = session
        .flags
        .iter()
        .any(|flag| flag == "--trace-fork-before-exec=true")
        || request.extra.turns_on("--trace-fork-before-exec");
    let crashes_forks = compat::is_before(&session.version, 2025, 3) && !traces_forks;
    if crashes_forks {
        add(Key::NoNvtxInForks, "".as_ref());
    }
    let guard = env::split_paths(preload).next().unwrap_or_default();
    let needs_nvtx = crashes_forks || matches!(request.capture, Capture::Nvtx(_));
    if let Some(nvtx) = changes
        .iter_mut()
        .find(|change| change.name == NVTX)
        .filter(|_| needs_nvtx)
    {
        add(Key::Nvtx, &std::mem::replace(&mut nvtx.after, guard.into()));
    }
    for change in changes.iter().filter(|change| change.name != PRELOAD) {
        // A list that nsys has only extended, such as PYTHONPATH, is the user's to drop.
        if change.before.is_none() || change.name == NVTX {
            add(
                Key::Variable,
                &[&*change.name, &change.after].join(OsStr::new("=")),
            );
        }
    }
    fs::create_dir(scratch.join(NOTES))?;
    fs::write(scratch.join(FILE), settings)
}

/// Returns a notice for each kind of note that the guard has left.
pub fn notices(request: &Request, scratch: &Path) -> Vec<Notice> {
    let notes = files_in(&scratch.join(NOTES));
    let subjects = |letter: u8| -> Vec<String> {
        let names = notes
            .iter()
            .filter_map(|note| note.file_name()?.as_bytes().strip_prefix(&[letter]));
        names
            .map(|name| quote(&String::from_utf8_lossy(name)))
            .collect()
    };
    let of_clash = |clash: Clash| {
        let programs = subjects(clash.letter());
        let (cause, fix) = describe(clash, programs.first()?);

        Some(match clash {
            Clash::Descriptors | Clash::Threads => Notice::new(Code::ProgramClashed, cause, fix),
            _ => Notice::new(Code::ProgramNotTraced, cause, fix).with_consequence(&format!(
                "not tracing {} of the task's programs",
                programs.len()
            )),
        })
    };
    let mut notices: Vec<Notice> = Clash::ALL.into_iter().filter_map(of_clash).collect();
    let processes = subjects(USES_NVTX).len();
    if processes > 1 && matches!(request.capture, Capture::Nvtx(_)) {
        notices.push(Notice::new(
            Code::WindowsShared,
            format!(
                "ranges may be missing or cut short: {processes} processes of one task have used \
                 NVTX, and a task has one window at a time. It closes with the range that opened \
                 it, and the others' ranges do not count meanwhile."
            ),
            "Start one task for each process, or add --nsys-args=--capture-range-end=none to \
             collect from the first range on.",
        ));
    }
    notices
}
