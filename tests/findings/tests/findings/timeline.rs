//! Writes timelines of simulated runs, and reads them back. `make perfetto` gives one to Perfetto.

use super::*;
use prost::Message;
use slurm_nsys_analysis::timeline::protobuf::{self as pb, Trace};
use slurm_nsys_analysis::timeline::{self, Request};
use slurm_nsys_findings_tests::Fault;
use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Debug)]
struct Event {
    /// The names of the event's track and of those above it, as in `n0/rank 0/main thread`.
    track: String,
    category: String,
    name: String,
    start: i64,
    length: i64,
    value: Option<f64>,
}

struct Timeline {
    events: Vec<Event>,
    notes: String,
}

fn events(trace: Trace) -> Vec<Event> {
    let (mut tracks, mut texts, mut events) = (HashMap::new(), HashMap::new(), Vec::<Event>::new());
    for packet in trace.packet {
        let (sequence, time) = (
            packet.trusted_packet_sequence_id,
            packet.timestamp.unwrap_or(0) as i64,
        );
        if let Some(track) = packet.track_descriptor {
            let parent = track
                .parent_uuid
                .map_or(String::new(), |id| format!("{}/", tracks[&id]));
            tracks.insert(track.uuid, parent + &track.name);
        }
        let news = packet.interned_data.unwrap_or_default();
        for (table, strings) in [news.event_categories, news.event_names]
            .into_iter()
            .enumerate()
        {
            texts.extend(
                strings
                    .into_iter()
                    .map(|own| ((sequence, table, own.iid), own.name)),
            );
        }
        let Some(event) = packet.track_event else {
            continue;
        };
        if event.r#type == pb::TYPE_SLICE_END {
            let begun = events.last_mut().unwrap();
            begun.length = time - begun.start;
            continue;
        }
        let text = |table, iid: Option<u64>| {
            iid.map_or(String::new(), |iid| texts[&(sequence, table, iid)].clone())
        };
        events.push(Event {
            track: tracks[&event.track_uuid].clone(),
            category: text(0, event.category_iids),
            name: text(1, event.name_iid),
            start: time,
            length: 0,
            value: event.double_counter_value,
        });
    }
    events
}

fn try_timeline(run: &TempDir, change: impl FnOnce(&mut Request)) -> anyhow::Result<Timeline> {
    let output = run.path().join("run.pftrace");
    let mut request = Request {
        output: &output,
        scope: Scope::default(),
        ranks: None,
        pids: Vec::new(),
        max_slices: 100_000,
    };
    change(&mut request);
    let written = timeline::write(&input::find(&[run.path().into()])?, &engine(), &request)?;
    let trace = Trace::decode(&*std::fs::read(output)?)?;
    Ok(Timeline {
        events: events(trace),
        notes: written.notes.join(" "),
    })
}

impl Timeline {
    fn slices(&self) -> impl Iterator<Item = &Event> {
        self.events
            .iter()
            .filter(|own| !["finding", "note", ""].contains(&&*own.category))
    }

    fn workers(&self) -> Vec<&str> {
        Vec::from_iter(BTreeSet::from_iter(
            self.slices().filter_map(|own| own.track.split('/').nth(1)),
        ))
    }

    fn named(&self, name: &str, worker: &str) -> Vec<&Event> {
        let is_wanted = |own: &&Event| {
            own.name.starts_with(name) && own.track.split('/').nth(1) == Some(worker)
        };
        self.events.iter().filter(is_wanted).collect()
    }

    #[track_caller]
    fn says(&self, text: &str) {
        assert!(self.notes.contains(text), "{text:?} in {}", self.notes);
        assert!(
            self.events
                .iter()
                .any(|own| own.category == "note" && own.name.contains(text))
        );
    }
}

/// Worker 5 of 8 stalls in iterations 7 and 13.
fn stalling() -> TempDir {
    let fault = Fault {
        workers: vec![5],
        iterations: vec![7, 13],
        ms: 300.0,
        is_on_host: true,
    };
    simulated(&Job {
        workers: 8,
        faults: vec![fault],
        ..Job::default()
    })
}

#[test]
fn counts_and_totals_equal_the_summarys_in_any_scope() {
    let run = simulated(&Job {
        runs_ahead: true,
        ..Job::default()
    });
    let scopes = [
        Scope::default(),
        Scope {
            iterations: Some(3..=5),
            ..Scope::default()
        },
        Scope {
            from: Some(1100 * MS),
            to: Some(1333 * MS),
            ..Scope::default()
        },
    ];
    for scope in scopes {
        let (timeline, mut sums) = (
            try_timeline(&run, |own| own.scope = scope.clone()).unwrap(),
            BTreeMap::new(),
        );
        for slice in timeline.slices() {
            let (count, total) = sums
                .entry((slice.category.clone(), slice.name.clone()))
                .or_insert((0, 0));
            (*count, *total) = (*count + 1, *total + slice.length);
        }
        let tables = try_summary(run.path(), &scope).unwrap().tables;
        let rows = tables.iter().flat_map(|table| {
            let id = serde_json::json!(table.id).as_str().unwrap().to_owned();
            table.rows.iter().map(move |row| {
                (
                    (id.clone(), row.name.clone()),
                    (row.all.count, row.all.total),
                )
            })
        });
        assert_eq!((sums.len(), &sums), (8, &rows.collect()), "{scope:?}");
    }
}

#[test]
fn tracks_go_by_node_worker_thread_gpu_and_stream() {
    let run = step(3, |rank, export| {
        export.range("step", [0.0, 9.0]);
        export.collective("MPI_Bcast", [1.0, 2.0]);
        export.kernel("gemm", [2.0, 8.0], None);
        (export.stream, export.thread) = (20, 3);
        export.copy(64, [2.0, 3.0]);
        export.launch(1.0);
        if rank == 2 {
            export.metric("SMs Active", [10, 30]);
            (export.pid, export.thread) = (555, 0);
            export.range("load", [0.0, 1.0]);
        }
        10.0
    });
    let timeline = try_timeline(&run, |own| own.ranks = "2".parse().ok()).unwrap();
    let drawn = timeline
        .events
        .iter()
        .filter(|own| !own.track.contains("Findings"));
    let drawn = BTreeSet::from_iter(drawn.map(|own| {
        format!(
            "{}: {}",
            own.track,
            own.value
                .map_or(own.name.clone(), |value| value.to_string())
        )
    }));
    let expected = [
        "n1/rank 2, auxiliary processes/process 555/main thread: load",
        "n1/rank 2, metrics of GPU 0/SMs Active: 10",
        "n1/rank 2, metrics of GPU 0/SMs Active: 30",
        "n1/rank 2/GPU 0/stream 20: [CUDA memcpy Host-to-Device]",
        "n1/rank 2/GPU 0/stream 7: gemm",
        "n1/rank 2/main thread: MPI_Bcast",
        "n1/rank 2/main thread: step",
        "n1/rank 2/thread 103: cudaLaunchKernel",
    ];
    assert_eq!(Vec::from_iter(drawn), expected);
    let all = try_timeline(&run, |_| {}).unwrap();
    all.says("No collectives safely link the first node with 1 other (n1)");
}

#[test]
fn wrong_clocks_are_corrected_so_that_the_collectives_end_together() {
    let timeline = try_timeline(
        &simulated(&Job {
            missed: 2,
            ..Job::default()
        }),
        |_| {},
    )
    .unwrap();
    let last_end = |worker: &str| {
        timeline
            .named("nccl", worker)
            .last()
            .map(|own| own.start + own.length)
            .unwrap()
    };
    let ends = Vec::from_iter(timeline.workers().into_iter().map(last_end));
    assert!(
        ends.len() == 4 && ends.iter().all(|end| (end - ends[0]).abs() < MS),
        "{ends:?}"
    );
    timeline.says("Collectives have corrected the clock of 3 nodes");
    timeline.says("the remaining error against the first node is at most 4.");
}

#[test]
fn a_finding_is_marked_on_its_worker_at_its_iterations() {
    let run = stalling();
    let timeline = try_timeline(&run, |_| {}).unwrap();
    let (steps, markers) = (
        timeline.named("step", "rank5.sqlite"),
        timeline.named("rank5.sqlite", "rank5.sqlite"),
    );
    assert_eq!(
        Vec::from_iter(markers.iter().map(|own| own.start)),
        [steps[7].start, steps[13].start]
    );

    let narrowed = try_timeline(&run, |own| own.scope.iterations = Some(12..=14)).unwrap();
    let markers = narrowed.named("rank5.sqlite", "rank5.sqlite");
    assert_eq!(
        Vec::from_iter(markers.iter().map(|own| own.start)),
        [steps[13].start]
    );
}

#[test]
fn a_finding_whose_iterations_are_not_drawn_is_a_note() {
    let timeline = try_timeline(&stalling(), |own| own.scope.iterations = Some(2..=4)).unwrap();
    assert!(timeline.events.iter().all(|own| own.category != "finding"));
    assert!(
        timeline
            .events
            .iter()
            .any(|own| own.name.starts_with("Outside this span: rank5.sqlite"))
    );
}

#[test]
fn the_iterations_of_a_later_window_have_the_numbers_that_the_findings_give_them() {
    let run = tempfile::tempdir().unwrap();
    write_manifest(run.path(), 0, 1, "null");
    for (name, stalled) in [("rank0000.sqlite", None), ("rank0000.2.sqlite", Some(10))] {
        let (mut export, mut now) = (Export::open(&run.path().join(name)), 0.0);
        for iteration in 0..20 {
            let length = if stalled == Some(iteration) {
                900.0
            } else {
                100.0
            };
            export.range("step", [now, now + length]);
            now += length;
        }
        export.finish(now + 1.0);
    }
    assert_eq!(summary(&run).findings[0].iterations, Some(vec![30]));
    let scope = Scope {
        iterations: Some(30..=30),
        ..Scope::default()
    };
    assert_eq!(
        row(
            &try_summary(run.path(), &scope).unwrap(),
            Kind::Nvtx,
            "step"
        )
        .all
        .total,
        900 * MS
    );
    let timeline = try_timeline(&run, |own| own.scope = scope).unwrap();
    assert_eq!(
        Vec::from_iter(timeline.slices().map(|own| own.length)),
        [900 * MS]
    );
    assert_eq!(timeline.named("The job loses", "rank 0").len(), 1);
}

#[test]
fn a_worker_of_torchrun_is_chosen_by_its_pid() {
    let run = step(1, |_, export| {
        for pid in [7, 8, 9] {
            export.pid = pid;
            export.kernel("gemm", [0.0, 5.0], None);
        }
        6.0
    });
    assert_eq!(
        try_timeline(&run, |own| own.pids = vec![8])
            .unwrap()
            .workers(),
        ["process 8"]
    );
    let error = try_timeline(&run, |own| own.pids = vec![1]).err().unwrap();
    assert_eq!(
        error.to_string(),
        "--pids: no worker has the pid 1. Choose from 7-9."
    );
}

#[test]
fn past_the_limit_it_keeps_the_blamed_worker_and_a_typical_one_and_then_cuts_the_time() {
    let run = stalling();
    let timeline = try_timeline(&run, |own| own.max_slices = 1000).unwrap();
    assert!(
        timeline.workers().len() == 2 && timeline.workers().contains(&"rank5.sqlite"),
        "{:?}",
        timeline.workers()
    );
    assert_eq!(timeline.slices().count(), 400);
    timeline.says("The run has 1600 slices, and the limit is 1000. Left out: 6 workers.");

    let cut = try_timeline(&run, |own| own.max_slices = 100).unwrap();
    assert_eq!((cut.workers().len(), cut.slices().count()), (2, 100));
    cut.says("To stay within 100 slices, events are left out from");

    let narrowed = try_timeline(&run, |own| {
        (own.max_slices, own.scope.iterations) = (200, Some(3..=4))
    })
    .unwrap();
    assert_eq!(
        (narrowed.workers().len(), narrowed.slices().count()),
        (8, 160)
    );
    let named = try_timeline(&run, |own| {
        (own.max_slices, own.ranks) = (300, "0-2".parse().ok())
    })
    .unwrap();
    assert_eq!((named.workers().len(), named.slices().count()), (3, 300));
}

#[test]
fn too_many_samples_of_a_metric_are_averaged() {
    let run = step(1, |_, export| {
        export.kernel("gemm", [0.0, 999.0], None);
        export.metric("SMs Active", (0..1000).map(|at| at % 2 * 100));
        1000.0
    });
    let timeline = try_timeline(&run, |own| own.max_slices = 50).unwrap();
    assert_eq!(
        Vec::from_iter(timeline.events.iter().filter_map(|own| own.value)),
        [50.0; 10]
    );
    timeline.says("GPU metrics are means over up to 100 ms.");
}

#[test]
fn a_damaged_report_is_named_and_the_others_are_drawn() {
    let run = simulated(&Job::default());
    std::fs::write(run.path().join("rank1.sqlite"), "junk").unwrap();
    let timeline = try_timeline(&run, |_| {}).unwrap();
    assert_eq!(timeline.workers().len(), 3);
    timeline.says("Missing, rank1.sqlite");
}

#[test]
fn a_request_that_cannot_be_met_says_why_and_leaves_the_files_alone() {
    let run = simulated(&Job::default());
    let error = |change: fn(&mut Request)| try_timeline(&run, change).err().unwrap().to_string();
    assert_eq!(
        error(|own| own.ranks = "9".parse().ok()),
        "--ranks: none of those has events. Choose from 0-3."
    );
    assert!(
        error(|own| own.scope.iterations = Some(50..=60))
            .starts_with("no event lies in the chosen")
    );
    assert_eq!(run.path().read_dir().unwrap().count(), 4);
    let output = run.path().join("run.pftrace");
    std::fs::write(&output, "my notes").unwrap();
    assert!(error(|_| {}).contains("exists and is no timeline"));
    assert_eq!(std::fs::read(output).unwrap(), b"my notes");
}
