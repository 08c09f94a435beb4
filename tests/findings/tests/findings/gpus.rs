//! The time of each GPU.

use super::*;

#[test]
fn the_parts_are_those_of_marking_each_moment_and_add_up() {
    for seed in 0..20 {
        let spans = |kind: usize| {
            let mut random = fastrand::Rng::with_seed(seed * 3 + kind as u64);
            Vec::from_iter(
                (0..random.usize(1..40))
                    .map(|_| random.usize(..480))
                    .collect::<Vec<_>>()
                    .into_iter()
                    .map(|start| start..start + random.usize(1..20)),
            )
        };
        let summary = summary(step(1, |_, export| {
            for kind in 0..3 {
                for times in spans(kind)
                    .into_iter()
                    .map(|span| [span.start as f64, span.end as f64])
                {
                    match ["gemm", "ncclKernel_AllReduce"].get(kind) {
                        Some(name) => export.kernel(name, times, None),
                        None => export.copy(1, times),
                    }
                }
            }
            1000.0
        }));
        let [compute, nccl, copies] = [0, 1, 2].map(spans);
        let kernels = || compute.iter().chain(&nccl);
        let span = kernels().map(|own| own.start).min().unwrap()
            ..kernels().map(|own| own.end).max().unwrap();
        let state = |at: usize| {
            [&compute, &nccl, &copies].map(|spans| spans.iter().any(|own| own.contains(&at)))
        };
        let marked = |holds: fn([bool; 3]) -> bool| {
            span.clone().filter(|at| holds(state(*at))).count() as i64 * MS
        };
        let gpu = &summary.gpus[0].time;
        assert_eq!(
            [
                gpu.compute_ns,
                gpu.nccl_ns,
                gpu.overlap_ns,
                gpu.copy_ns,
                gpu.idle_ns
            ],
            [
                marked(|is| is[0]),
                marked(|is| is[1]),
                marked(|is| is[0] && is[1]),
                marked(|is| is == [false, false, true]),
                marked(|is| is == [false; 3])
            ]
        );
        assert_eq!(
            gpu.compute_ns + gpu.nccl_ns - gpu.overlap_ns + gpu.copy_ns + gpu.idle_ns,
            gpu.span_ns
        );
    }
}

#[test]
fn idle_time_has_its_cause_and_leaves_out_the_start_up() {
    let summary = summary(step(1, |_, export| {
        export.kernel("fill", [0.0, 0.1], None);
        for start in (0..10).map(|round| 30_000.0 + f64::from(round) * 100.0) {
            export.range("load", [start + 20.0, start + 80.0]);
            export.cuda_call("cudaMemcpy", [start + 80.0, start + 95.0]);
            export.copy(50_000_000, [start + 90.0, start + 95.0]);
            let launch = export.cuda_call("cudaLaunchKernel", [start - 5.0, start - 2.0]);
            export.kernel("gemm", [start, start + 20.0], launch);
        }
        40_000.0
    }));
    let gpu = &summary.gpus[0].time;
    let parts = [
        gpu.span_ns,
        gpu.compute_ns,
        gpu.copy_ns,
        gpu.idle_for_host_ns,
        gpu.idle_for_copy_ns,
        gpu.idle_in_queue_ns,
    ];
    assert_eq!(parts.map(ms), [920, 200, 45, 9 * 63, 90, 18]);
    assert_eq!(
        (
            summary.findings[0].kind,
            summary.findings[0].range.as_deref()
        ),
        (FindingKind::GpuIdle, Some("load"))
    );
    assert_shows(
        &summary,
        "Host-to-Device 100% 10 5.00 ms 500 MB 10.0 50.0 ms",
    );
}

#[test]
fn gpu_time_goes_to_the_ranges_that_launched_it() {
    let summary = summary(simulated(&Job {
        workers: 1,
        jitter: 0.0,
        runs_ahead: true,
        ..Job::default()
    }));
    let on_gpu = ["step", "forward", "backward", "data"]
        .map(|name| ms(row(&summary, Kind::Nvtx, name).gpu_ns.unwrap()));
    assert_eq!(on_gpu, [1680, 800, 880, 0]);
}

#[test]
fn a_gpu_has_its_model_and_its_metrics_over_the_working_span() {
    let summary = summary(step(1, |_, export| {
        export.kernel("gemm", [100.0, 200.0], None);
        export.sql(
            "CREATE TABLE TARGET_INFO_GPU (id, name); INSERT INTO TARGET_INFO_GPU VALUES (0, \
             'T4'), (3, 'H100');
             CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT 3 AS gpuId, 0 AS cudaId, 100 AS pid;
             CREATE TABLE TARGET_INFO_GPU_METRICS AS SELECT 259 AS typeId, 1 AS metricId, 'SMs \
             Active [Throughput %]' AS metricName;
             CREATE TABLE GPU_METRICS (timestamp, typeId, metricId, value);
             INSERT INTO GPU_METRICS VALUES (5, 259, 1, 0), (110000000, 259, 1, 60), (190000000, \
             259, 1, 80)",
        );
        300.0
    }));
    assert_shows(&summary, "GPUs (H100)");
    assert_shows(&summary, "GPU metrics: SMs Active 70%");
}

#[test]
fn the_ncu_line_skips_to_a_launch_of_the_top_instance_and_never_names_nccl() {
    let summary = summary(step(1, |_, export| {
        for start in (0..5).map(|round| f64::from(round) * 100.0) {
            export.kernel("void ns::each<Add>(int)", [start, start + 1.0], None);
            export.kernel("void ns::each<Mul>(int)", [start + 1.0, start + 9.0], None);
            export.kernel("ncclKernel_AllReduce", [start + 9.0, start + 99.0], None);
        }
        600.0
    }));
    assert_shows(
        &summary,
        "ncu --kernel-name each --launch-skip 7 --launch-count 1 --set full -o kernel.%h.%p 'my \
         app' ARGUMENTS",
    );
}

#[test]
fn a_graph_has_a_row_and_a_hint_and_the_rows_for_scripts_stay() {
    let summary = summary(step(1, |_, export| {
        export.kernel("fill", [0.0, 1.0], None);
        export.sql(
            "CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS SELECT 10000000 AS start, 910000000 \
             AS end, 0 AS deviceId, 100 << 24 AS globalPid, 4 AS graphId",
        );
        1000.0
    }));
    assert_shows(&summary, "[CUDA graph 4] 100% 1 900 ms");
    assert_shows(&summary, "--cuda-graph-trace=node");
    assert_eq!(
        (
            summary.tables[0].rows.len(),
            ms(summary.gpus[0].time.compute_ns),
            summary.ncu
        ),
        (1, 901, None)
    );
}

#[test]
fn a_gpu_that_idles_while_its_host_is_in_mpi_is_not_said_to_wait_for_the_host() {
    let summary = summary(step(1, |_, export| {
        for start in (0..10).map(|round| 1.0 + f64::from(round) * 100.0) {
            let launch = export.launch(start - 0.005);
            export.kernel("gemm", [start, start + 20.0], launch);
            export.collective("MPI_Allreduce", [start + 20.0, start + 99.0]);
        }
        1100.0
    }));
    let gpu = &summary.gpus[0].time;
    assert_eq!(
        [gpu.idle_for_mpi_ns, gpu.idle_for_host_ns].map(ms),
        [9 * 79, 9]
    );
    let kinds = Vec::from_iter(summary.findings.iter().map(|own| own.kind));
    assert!(!kinds.contains(&FindingKind::GpuIdle), "{kinds:?}");
}
