//! Any packet may reach the broker. What it lets through must be harmless by the kernel's own
//! rules.
#![no_main]

use slurm_nsys_protocol::perf::{Allowed, Request};
use slurm_nsys_protocol::sample::ParanoidLevel;

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    let Some(request) = Request::decode(packet) else {
        return;
    };
    assert_eq!(request.encode(), packet);
    let bit = |at: usize, bit: usize| request.attr[at + bit / 8] >> (bit % 8) & 1 == 1;
    let [at_1, at_2] = [1, 2].map(|level| Allowed::check(request, ParanoidLevel(level)).is_ok());
    if at_1 {
        let (physical, namespaces, sigtrap) = (bit(24, 19), bit(40, 28), bit(40, 37));
        assert!(request.pid >= 0 && request.group == -1 && request.flags & !8 == 0);
        assert!(
            request.attr[0] <= 1 && request.attr[1..4] == [0; 3],
            "the type"
        );
        assert!(
            request.attr[4] <= 136 && request.attr[5..8] == [0; 3],
            "the size"
        );
        assert!(!(physical || namespaces || sigtrap));
    }
    let (excludes_kernel, kernel_branches) = (bit(40, 5), bit(72, 1));
    assert!(!at_2 || (at_1 && excludes_kernel && !kernel_branches));
});
