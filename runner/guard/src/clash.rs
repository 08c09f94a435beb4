//! Tells which programs cannot run with nsys's libraries inside them.

/// These load their own libraries into a program, or take the GPU's only profiling session.
const PROFILERS: [&str; 5] = [
    "nsys",
    "ncu",
    "nv-nsight-cu-cli",
    "nvprof",
    "compute-sanitizer",
];
/// These enter a user or mount namespace, which the kernel denies to a process with nsys's threads.
const NAMESPACE_TOOLS: [&str; 5] = [
    "unshare",
    "nsenter",
    "ch-run",
    "enroot-nsenter",
    "enroot-mount",
];

/// Says why a program must run without nsys, or what it has done to nsys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clash {
    Profiler,
    Namespace,
    /// A sanitizer must be loaded first, and takes nsys's leaks and races for the program's.
    Sanitizer,
    FileSize,
    AddressSpace,
    DataSize,
    OpenFiles,
    /// The program has closed nsys's descriptors in a way that the guard cannot prevent.
    Descriptors,
    /// The program was not known to enter a namespace, and has been refused one.
    Threads,
}

/// Each row holds a limit, and the least value under which a program is traced. nsys writes its
/// events to a mapped file, and has crashed programs with 400 MB of address space.
pub const LIMITS: [(Clash, libc::__rlimit_resource_t, u64); 4] = [
    (Clash::FileSize, libc::RLIMIT_FSIZE, 64 << 20),
    (Clash::AddressSpace, libc::RLIMIT_AS, 1 << 30),
    (Clash::DataSize, libc::RLIMIT_DATA, 128 << 20),
    (Clash::OpenFiles, libc::RLIMIT_NOFILE, 24),
];

impl Clash {
    pub const ALL: [Clash; 9] = {
        use Clash::*;
        [
            Profiler,
            Namespace,
            Sanitizer,
            FileSize,
            AddressSpace,
            DataSize,
            OpenFiles,
            Descriptors,
            Threads,
        ]
    };

    /// Judges a program by its file's name, and by the soft limits that `limit` returns.
    pub fn of(name: &[u8], limit: impl Fn(libc::__rlimit_resource_t) -> u64) -> Option<Clash> {
        let is_in = |names: &[&str]| names.iter().any(|known| known.as_bytes() == name);
        let too_low = LIMITS
            .iter()
            .find(|(_, resource, least)| limit(*resource) < *least);
        (is_in(&PROFILERS).then_some(Clash::Profiler))
            .or(is_in(&NAMESPACE_TOOLS).then_some(Clash::Namespace))
            .or(too_low.map(|(clash, ..)| *clash))
    }

    /// A note about a program is an empty file, whose name is this letter and the program's name.
    pub fn letter(self) -> u8 {
        b'a' + self as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_clashes_by_its_whole_name_or_by_a_low_limit() {
        let with = |name: &str, files| {
            let limit = |resource| {
                if resource == libc::RLIMIT_FSIZE {
                    files
                } else {
                    u64::MAX
                }
            };
            Clash::of(name.as_bytes(), limit)
        };
        assert_eq!(with("nsys", u64::MAX), Some(Clash::Profiler));
        assert_eq!(with("ansys", 1 << 30), None);
        assert_eq!(with("python3", 1 << 20), Some(Clash::FileSize));
    }
}
