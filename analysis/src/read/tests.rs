//! Reads small generated exports with a sink that only collects.

use super::*;
use std::io;

/// This is thread 43 of process 42 as nsys packs it, below the number of its virtual machine.
const THREAD: i64 = 1 << 48 | 42 << 24 | 43;

#[derive(Default)]
struct Collector {
    names: Vec<String>,
    events: Vec<Event<usize>>,
    is_full: bool,
}

impl EventSink for Collector {
    type Name = usize;

    fn name(&mut self, _: EventKind, name: &str) -> usize {
        self.names.push(name.into());
        self.names.len() - 1
    }

    fn add(&mut self, event: Event<usize>) -> io::Result<()> {
        if self.is_full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.events.push(event);
        Ok(())
    }
}

fn read_script(script: &str, sink: &mut Collector) -> Result<Session> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("export.sqlite");
    let connection = rusqlite::Connection::open(&path).unwrap();
    connection
        .execute_batch(&format!("BEGIN; {script} COMMIT"))
        .unwrap();
    drop(connection);
    events(&Database::open(&path)?, sink)
}

fn script() -> String {
    let script = include_str!("test_export.sql");
    script
        .replace("$THREAD", &THREAD.to_string())
        .replace("$PROCESS", &(THREAD - 43).to_string())
}

#[test]
fn each_row_becomes_an_event_with_its_name_times_and_location() {
    let mut sink = Collector::default();
    read_script(&script(), &mut sink).unwrap();
    let describe = |event: &Event<usize>| {
        assert_eq!(event.process, Some(42), "{event:?}");
        let Event {
            kind,
            start,
            end,
            location,
            bytes,
            ..
        } = event;
        format!(
            "{kind:?} {} {start}-{end}{} {location:?} {bytes}",
            sink.names[event.name],
            if event.is_open { " open" } else { "" }
        )
    };
    let expected = [
        "Kernel saxpy 10-20 Device(1) 0",
        "Kernel saxpy 30-45 Device(0) 0",
        "Memory [CUDA memcpy Host-to-Device] 1-5 Device(1) 4096",
        "Memory [CUDA memset] 6-7 Device(1) 64",
        "Graph [CUDA graph 3] 50-60 Device(1) 0",
        "MpiCall MPI_Sendrecv 61-64 Thread(43) 24",
        "MpiCall MPI_Allreduce 65-66 Thread(43) 64",
        "MpiCall MPI_Allreduce 67-68 Thread(43) 64",
        "MpiCall MPI_Allreduce 95-100 open Thread(43) 64",
        "MpiCall MPI_Waitall 70-80 Thread(43) 0",
        "NvtxRange step 2-90 Thread(43) 0",
        "NvtxRange solver:saxpy 3-9 Thread(43) 0",
        "MpiCall saxpy 4-8 Thread(43) 0",
        "NvtxRange (no name) 5-90 open Thread(43) 0",
        "CudaCall cudaMalloc 1-2 Thread(43) 0",
        "OsCall poll 85-85 Thread(43) 0",
        "Sample poll (libc.so.6) 11-11 Thread(43) 0",
        "PythonSample <module> (libc.so.6) 12-12 Thread(43) 0",
    ];
    assert_eq!(Vec::from_iter(sink.events.iter().map(describe)), expected);
    assert_eq!(sink.events[0].name, sink.events[1].name);
    let [world, half, copy] = [6, 7, 8].map(|index| sink.events[index].communicator.unwrap());
    assert_eq!((world.size, half.size, copy), (4, 2, world));
    assert_ne!(world.members, half.members);
}

#[test]
fn the_session_has_its_node_its_times_and_only_the_warnings_of_nsys() {
    let expected = Session {
        node: Some("n1".into()),
        start_utc_ns: Some(1_700_000_000_000_000_000),
        elapsed_ns: Some(100),
        has_gpu_metrics: false,
        devices: Devices::default(),
        mpi_ranks: [(42, 1)].into(),
        lacks_python_stacks: true,
        diagnostics: Some(vec!["Events were lost.".into()]),
    };
    assert_eq!(
        read_script(&script(), &mut Collector::default()).unwrap(),
        expected
    );
}

#[test]
fn a_foreign_file_a_foreign_schema_and_a_failing_sink_are_told_apart() {
    let error = |script: &str, is_full| {
        let mut sink = Collector {
            is_full,
            ..Collector::default()
        };
        read_script(script, &mut sink).unwrap_err()
    };
    assert!(matches!(
        error("CREATE TABLE t (a);", false),
        Error::NotAnExport
    ));
    let foreign = "CREATE TABLE StringIds (id, value); CREATE TABLE OSRT_API (a);";
    assert!(matches!(error(foreign, false), Error::Corrupt(_)));
    assert!(matches!(error(&script(), true), Error::Sink(_)));
}
