use super::*;
use crate::sample::ParanoidLevel;

const USER_ONLY: u64 = 1 << 5;

fn with(mut request: Request, at: usize, value: u64) -> Request {
    for (byte, more) in request.attr[at..at + 8].iter_mut().zip(value.to_le_bytes()) {
        *byte |= more;
    }
    request
}

/// Returns the request with which nsys samples a program, including its time in the kernel.
fn of_nsys() -> Request {
    let empty = Request {
        pid: 7,
        cpu: 1,
        group: -1,
        flags: 8,
        attr: [0; ATTR_SIZE],
    };
    let fields = [
        (0, 1 | 112 << 32),
        (16, 2_000_000),
        (24, 0x30a7),
        (32, 4),
        (40, 0x644_0342),
        (80, 0xff_0fff),
    ];
    fields
        .into_iter()
        .chain([(88, 0x2000 | 1 << 32)])
        .fold(empty, |request, (at, value)| with(request, at, value))
}

fn refusal(request: Request, level: i32) -> Option<Refusal> {
    Allowed::check(request, ParanoidLevel(level)).err()
}

#[test]
fn kernel_samples_take_level_1() {
    let user = with(of_nsys(), 40, USER_ONLY);
    let mut with_hypervisor = with(user, 72, 1 << 3);
    with_hypervisor.attr[40] &= !(1 << 6);
    assert_eq!(
        (refusal(user, 2), refusal(with(user, 72, 1 | 1 << 11), 2)),
        (None, None)
    );
    for request in [of_nsys(), with(user, 72, 1 << 1 | 1 << 3), with_hypervisor] {
        assert_eq!(
            (refusal(request, 1), refusal(request, 2)),
            (None, Some(Refusal::Kernel))
        );
    }
    for level in [1, 2] {
        let passed_on = *Allowed::check(user, ParanoidLevel(level))
            .unwrap()
            .request();
        assert_eq!(
            passed_on,
            with(user, 40, if level == 2 { 1 << 21 } else { 0 })
        );
        assert_eq!(
            refusal(*Allowed::dummy(ParanoidLevel(level)).request(), 2).is_some(),
            level == 1
        );
    }
}

#[test]
fn a_request_is_read_back_only_at_its_exact_size() {
    let bytes = [of_nsys().encode(), vec![0]].concat();
    for length in 0..=bytes.len() {
        assert_eq!(
            Request::decode(&bytes[..length]),
            Some(of_nsys()).filter(|_| length == Request::SIZE)
        );
    }
}

#[test]
fn no_mutation_gets_past_with_what_the_kernel_keeps_from_users() {
    let (mut random, mut passed) = (fastrand::Rng::with_seed(4), 0);
    for _ in 0..300_000 {
        let mut bytes = with(of_nsys(), 40, USER_ONLY).encode();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..Request::SIZE)] ^= 1 << random.u8(..8);
        }
        let request = Request::decode(&bytes).unwrap();
        if refusal(request, 2).is_none() {
            let bit = |at: usize, bit: usize| request.attr[at + bit / 8] >> (bit % 8) & 1 == 1;
            let (raw, physical, namespaces, sigtrap) =
                (bit(24, 10), bit(24, 19), bit(40, 28), bit(40, 37));
            assert!(
                request.pid >= 0 && request.group == -1 && request.flags & 7 == 0,
                "{request:?}"
            );
            assert!(
                request.attr[0] <= 1 && request.attr[1..4] == [0; 3] && request.attr[4] <= 136,
                "{request:?}"
            );
            assert!(
                bit(40, 5) && !(raw || physical || namespaces || sigtrap || bit(72, 1)),
                "{request:?}"
            );
            passed += 1;
        }
    }
    assert!(passed > 10_000);
}
