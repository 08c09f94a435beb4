//! Captures that end while workers wait.

use super::*;

/// Five iterations of 100 ms come first. `last` writes what a rank does from then until 6 s.
fn ending(last: impl Fn(usize, &mut Export) -> f64) -> Summary {
    summary(step(4, |rank, export| {
        for start in (0..5).map(|round| f64::from(round) * 100.0) {
            export.range("compute", [start, start + 99.0]);
            export.collective("MPI_Allreduce", [start + 99.0, start + 100.0]);
        }
        last(rank, export)
    }))
}

fn wait_in(call: &str, export: &mut Export) -> f64 {
    export.collective(call, [600.0, 6000.0]);
    6000.0
}

#[test]
fn the_worker_that_never_arrived_is_named_with_its_innermost_open_range() {
    let summary = ending(|rank, export| {
        if rank != 2 {
            return wait_in("MPI_Allreduce", export);
        }
        export.range("compute", [500.0, 6000.0]);
        export.range("read_input", [510.0, 6000.0]);
        6000.0
    });
    assert_eq!(verdicts(&summary), ["Stuck [2] read_input"]);
    assert_shows(
        &summary,
        "Rank 2 (n1) never arrived at MPI_Allreduce, where 3 workers have been for 5.40 s",
    );
    assert_eq!(summary.slowest.unwrap().label, "2");
}

#[test]
fn a_worker_that_has_left_or_is_in_another_call_never_arrived_either() {
    let left = ending(|rank, export| {
        if rank == 1 {
            520.0
        } else {
            wait_in("MPI_Allreduce", export)
        }
    });
    assert_eq!(verdicts(&left), ["Stuck [1] -"]);
    assert_shows(&left, "It may have exited");
    let elsewhere = ending(|rank, export| {
        wait_in(
            if rank == 3 {
                "MPI_Barrier"
            } else {
                "MPI_Allreduce"
            },
            export,
        )
    });
    assert_eq!(verdicts(&elsewhere), ["Stuck [3] -"]);
}

#[test]
fn if_all_wait_nobody_is_blamed_and_a_usual_wait_at_the_windows_end_is_no_hang() {
    let all = ending(|_, export| wait_in("MPI_Allreduce", export));
    assert_eq!(
        (all.findings[0].kind, all.findings[0].rank),
        (FindingKind::Stuck, None)
    );
    let usual = ending(|rank, export| {
        if rank > 0 {
            export.collective("MPI_Allreduce", [590.0, 600.0]);
        }
        600.0
    });
    assert_eq!(usual.findings, []);
}

/// nsys records no kernel that has not ended. A trimmed export lacks its last kernels too.
#[test]
fn a_launch_of_nccl_with_no_kernel_is_a_hang_only_if_the_trace_goes_on() {
    let with_trace_until = |end: f64| {
        verdicts(&summary(step(2, |rank, export| {
            for start in (0..6 - rank).map(|round| round as f64 * 100.0) {
                export.range("NCCL:ncclAllReduce", [start, start + 1.0]);
                let launch = export.launch(start + 0.5);
                if start < 500.0 {
                    export.kernel("ncclKernel_AllReduce", [start + 1.0, start + 5.0], launch);
                }
            }
            export.thread = 1;
            export.os_call("poll", [0.0, end]);
            9000.0
        })))
    };
    assert_eq!(with_trace_until(8900.0), ["Stuck [1] -"]);
    assert_eq!(with_trace_until(510.0), [""; 0]);
}

#[test]
fn a_hang_needs_no_rounds_and_its_worker_no_earlier_call() {
    let summary = summary(step(4, |rank, export| {
        if rank == 2 {
            export.range("load", [0.0, 6000.0]);
            return 6000.0;
        }
        export.range("setup", [0.0, 4000.0]);
        export.collective("MPI_Barrier", [4000.0, 6000.0]);
        6000.0
    }));
    assert_eq!(verdicts(&summary), ["Stuck [2] load"]);
}
