//! Tells whether the kernel's symbol table is of any use to nsys.
//!
//! After each capture nsys reads, sorts and compresses all symbols, even if the kernel shows it
//! zeros for their addresses. That takes half of the time that a small report needs.

use std::io::{BufRead, BufReader};

pub const FILE: &str = "/proc/kallsyms";

/// Returns whether the kernel hides the symbols' addresses from this process.
pub fn are_useless() -> bool {
    std::fs::File::open(FILE).is_ok_and(|file| hides_addresses(BufReader::new(file)))
}

/// The kernel hides all addresses or none, so one is enough to check. This checks the first
/// function, because per-CPU data can really be at address 0.
fn hides_addresses(table: impl BufRead) -> bool {
    let function = |line: String| match line.split(' ').collect::<Vec<_>>()[..] {
        [address, "T" | "t", ..] => Some(address.bytes().all(|digit| digit == b'0')),
        _ => None,
    };
    table.lines().map_while(Result::ok).find_map(function) == Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_function_at_zero_tells_that_addresses_are_hidden() {
        let data = "0000000000000000 A fixed_percpu_data\n0000000000000000 D __per_cpu_start\n";
        let rests = [
            "0000000000000000 T _stext\n",
            "ffffffff81000000 T _stext\n",
            "",
        ];
        assert_eq!(
            rests.map(|rest| hides_addresses(format!("{data}{rest}").as_bytes())),
            [true, false, false]
        );
    }
}
