//! The names of `linux/perf_event.h` that the broker knows. A request may set only the bits that
//! are listed here. A test compares each name with the header.

use std::ops::Range;

/// Declares constants, and a list of them all with their names.
macro_rules! named {
    ($list:ident: $type:ty; $($name:ident = $value:expr,)*) => {
        $(pub const $name: $type = $value;)*
        #[allow(dead_code)]
        pub const $list: &[(&str, $type)] = &[$((stringify!($name), $name)),*];
    };
}

// These are the bytes of the fields of `perf_event_attr`.
named! { FIELDS: Range<usize>;
    TYPE = 0..4,
    SIZE = 4..8,
    CONFIG = 8..16,
    SAMPLE_TYPE = 24..32,
    READ_FORMAT = 32..40,
    BP_TYPE = 52..56,
    CONFIG1 = 56..64,
    CONFIG2 = 64..72,
    BRANCH_SAMPLE_TYPE = 72..80,
    SAMPLE_REGS_INTR = 96..104,
    AUX_WATERMARK = 104..108,
    SAMPLE_MAX_STACK = 108..110,
}

/// The bytes of the bit fields, which follow `read_format`.
pub const OPTIONS: Range<usize> = READ_FORMAT.end..READ_FORMAT.end + 8;
/// The bit fields are laid out as on a little-endian machine.
const _: () = assert!(cfg!(target_endian = "little"));

named! { OPTION_BITS: u64;
    DISABLED = 1 << 0,
    INHERIT = 1 << 1,
    EXCLUDE_USER = 1 << 4,
    EXCLUDE_KERNEL = 1 << 5,
    EXCLUDE_HV = 1 << 6,
    EXCLUDE_IDLE = 1 << 7,
    MMAP = 1 << 8,
    COMM = 1 << 9,
    FREQ = 1 << 10,
    ENABLE_ON_EXEC = 1 << 12,
    TASK = 1 << 13,
    WATERMARK = 1 << 14,
    PRECISE_IP = 3 << 15,
    SAMPLE_ID_ALL = 1 << 18,
    EXCLUDE_GUEST = 1 << 20,
    EXCLUDE_CALLCHAIN_KERNEL = 1 << 21,
    EXCLUDE_CALLCHAIN_USER = 1 << 22,
    MMAP2 = 1 << 23,
    COMM_EXEC = 1 << 24,
    USE_CLOCKID = 1 << 25,
    CONTEXT_SWITCH = 1 << 26,
}

named! { SAMPLE_BITS: u64;
    PERF_SAMPLE_IP = 1 << 0,
    PERF_SAMPLE_TID = 1 << 1,
    PERF_SAMPLE_TIME = 1 << 2,
    PERF_SAMPLE_READ = 1 << 4,
    PERF_SAMPLE_CALLCHAIN = 1 << 5,
    PERF_SAMPLE_ID = 1 << 6,
    PERF_SAMPLE_CPU = 1 << 7,
    PERF_SAMPLE_PERIOD = 1 << 8,
    PERF_SAMPLE_STREAM_ID = 1 << 9,
    PERF_SAMPLE_BRANCH_STACK = 1 << 11,
    PERF_SAMPLE_REGS_USER = 1 << 12,
    PERF_SAMPLE_STACK_USER = 1 << 13,
    PERF_SAMPLE_IDENTIFIER = 1 << 16,
}

named! { FORMAT_BITS: u64;
    PERF_FORMAT_TOTAL_TIME_ENABLED = 1 << 0,
    PERF_FORMAT_TOTAL_TIME_RUNNING = 1 << 1,
    PERF_FORMAT_ID = 1 << 2,
    PERF_FORMAT_LOST = 1 << 4,
}

// LBR backtraces need these.
named! { BRANCH_BITS: u64;
    PERF_SAMPLE_BRANCH_USER = 1 << 0,
    PERF_SAMPLE_BRANCH_KERNEL = 1 << 1,
    PERF_SAMPLE_BRANCH_ANY = 1 << 3,
    PERF_SAMPLE_BRANCH_ANY_CALL = 1 << 4,
    PERF_SAMPLE_BRANCH_ANY_RETURN = 1 << 5,
    PERF_SAMPLE_BRANCH_CALL_STACK = 1 << 11,
    PERF_SAMPLE_BRANCH_NO_FLAGS = 1 << 14,
    PERF_SAMPLE_BRANCH_NO_CYCLES = 1 << 15,
}

named! { SIZES: u64;
    PERF_ATTR_SIZE_VER0 = 64,
    PERF_ATTR_SIZE_VER1 = 72,
    PERF_ATTR_SIZE_VER2 = 80,
    PERF_ATTR_SIZE_VER3 = 96,
    PERF_ATTR_SIZE_VER4 = 104,
    PERF_ATTR_SIZE_VER5 = 112,
    PERF_ATTR_SIZE_VER6 = 120,
    PERF_ATTR_SIZE_VER7 = 128,
}

named! { NUMBERS: u64;
    PERF_TYPE_HARDWARE = 0,
    PERF_TYPE_SOFTWARE = 1,
    PERF_COUNT_HW_REF_CPU_CYCLES = 9,
    PERF_COUNT_SW_DUMMY = 9,
    PERF_FLAG_FD_CLOEXEC = 1 << 3,
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    #[test]
    fn each_name_has_the_value_that_the_kernels_header_gives_it() {
        let mut checks = Vec::new();
        for (name, bytes) in FIELDS {
            let field = name.to_lowercase();
            checks.push(format!(
                "offsetof(struct perf_event_attr, {field}) == {}",
                bytes.start
            ));
            checks.push(format!("sizeof a.{field} == {}", bytes.len()));
        }
        for (name, bits) in OPTION_BITS {
            let (field, start) = (name.to_lowercase(), OPTIONS.start);
            checks.push(format!(
                "memset(&a, 0, sizeof a), a.{field} = ~0, memcpy(&word, (char *)&a + {start}, 8), word == {bits}"
            ));
        }
        let constants = [SAMPLE_BITS, FORMAT_BITS, BRANCH_BITS, SIZES, NUMBERS].concat();
        checks.extend(
            constants
                .iter()
                .map(|(name, value)| format!("{name} == {value}")),
        );
        let body: String = checks
            .iter()
            .map(|check| format!("if (!({check})) puts(\"{check}\");\n"))
            .collect();
        let includes = ["linux/perf_event", "stddef", "stdio", "string"]
            .map(|name| format!("#include <{name}.h>\n"))
            .concat();

        let directory = tempfile::tempdir().unwrap();
        let source =
            format!("{includes}int main() {{ struct perf_event_attr a; __u64 word;\n{body}}}");
        std::fs::write(directory.path().join("check.c"), source).unwrap();
        let output = Command::new("sh")
            .args(["-c", "cc -w check.c 2>&1 && ./a.out"])
            .current_dir(&directory)
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "");
        assert!(output.status.success());
    }
}
