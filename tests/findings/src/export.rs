//! Adds rows to an export. Times are in milliseconds.

use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};
use std::collections::HashMap;
use std::path::Path;

pub const MS: i64 = 1_000_000;

/// These tables are made unless the file is a real export, which has them with more columns.
const SCHEMA: &str = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;
    CREATE TABLE IF NOT EXISTS StringIds (id INTEGER PRIMARY KEY, value);
    CREATE TABLE IF NOT EXISTS ANALYSIS_DETAILS AS SELECT 0 AS duration;
    CREATE TABLE IF NOT EXISTS TARGET_INFO_SESSION_START_TIME AS SELECT 1700000000000000000 AS \
                      utcEpochNs;
    CREATE TABLE IF NOT EXISTS DIAGNOSTIC_EVENT (severity, text);
    CREATE TABLE IF NOT EXISTS CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, globalPid, \
                      correlationId, demangledName, streamId);
    CREATE TABLE IF NOT EXISTS CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, globalPid, \
                      correlationId, bytes, copyKind, streamId);
    CREATE TABLE IF NOT EXISTS CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, \
                      nameId);
    CREATE TABLE IF NOT EXISTS NVTX_EVENTS (start, end, eventType, globalTid, domainId, textId, \
                      text);
    CREATE TABLE IF NOT EXISTS OSRT_API (start, end, eventClass, globalTid, nameId);
    CREATE TABLE IF NOT EXISTS MPI_COLLECTIVES_EVENTS (start, end, globalTid, textId, commHandle);
    DELETE FROM NVTX_EVENTS; DELETE FROM OSRT_API;";

/// An export that is being written. It is complete once [`Export::finish`] has been called.
pub struct Export {
    connection: Connection,
    strings: HashMap<String, i64>,
    statements: HashMap<&'static str, String>,
    launches: i64,
    /// The rows that follow are of this process, thread, GPU and stream. A thread of 0 is the main one.
    pub pid: i64,
    pub thread: i64,
    pub device: i64,
    pub stream: i64,
    /// This is added to all times.
    pub offset: f64,
}

impl Export {
    pub fn open(path: &Path) -> Export {
        let connection = Connection::open(path).unwrap();
        connection.execute_batch(SCHEMA).unwrap();
        Export {
            connection,
            strings: HashMap::new(),
            statements: HashMap::new(),
            launches: 0,
            pid: 100,
            thread: 0,
            device: 0,
            stream: 7,
            offset: 0.0,
        }
    }

    pub fn sql(&self, script: &str) {
        self.connection.execute_batch(script).unwrap();
    }

    fn string(&mut self, text: &str) -> Value {
        let insert = || {
            self.connection
                .execute("INSERT INTO StringIds (value) VALUES (?)", [text])
                .unwrap();
            self.connection.last_insert_rowid()
        };
        (*self.strings.entry(text.into()).or_insert_with(insert)).into()
    }

    /// Inserts a row. The other columns that need a value get 1.
    fn insert(&mut self, table: &'static str, [start, end]: [f64; 2], fields: &[(&str, Value)]) {
        let statement = self.statements.entry(table).or_insert_with(|| {
            let mut given = vec!["start".to_owned(), "end".to_owned()];
            given.extend(fields.iter().map(|(column, _)| column.to_string()));
            let mut query = self
                .connection
                .prepare("SELECT name FROM pragma_table_info(?) WHERE \"notnull\"")
                .unwrap();
            let needed = query
                .query_map([table], |row| row.get::<_, String>(0))
                .unwrap()
                .flatten();
            let rest = Vec::from_iter(needed.filter(|column| !given.contains(column)));
            let values = [vec!["?"; given.len()], vec!["1"; rest.len()]]
                .concat()
                .join(",");
            format!(
                "INSERT INTO {table} ({}) VALUES ({values})",
                [given, rest].concat().join(",")
            )
        });
        let times = [start, end].map(|ms| {
            Value::from((ms * MS as f64).round() as i64 + (self.offset * MS as f64) as i64)
        });
        let values = times.iter().chain(fields.iter().map(|(_, value)| value));
        self.connection
            .prepare_cached(statement)
            .unwrap()
            .execute(params_from_iter(values))
            .unwrap();
    }

    fn global_tid(&self) -> (&'static str, Value) {
        (
            "globalTid",
            (self.pid << 24 | (self.pid + self.thread)).into(),
        )
    }

    fn on_gpu(&self, launch: Option<i64>) -> [(&'static str, Value); 4] {
        [
            ("streamId", self.stream.into()),
            ("deviceId", self.device.into()),
            ("globalPid", (self.pid << 24).into()),
            ("correlationId", launch.into()),
        ]
    }

    pub fn range(&mut self, name: &str, times: [f64; 2]) {
        let fields = [
            self.global_tid(),
            ("eventType", 59.into()),
            ("domainId", 0.into()),
            ("text", name.to_owned().into()),
        ];
        self.insert("NVTX_EVENTS", times, &fields);
    }

    /// Returns the call's correlation id.
    pub fn cuda_call(&mut self, name: &str, times: [f64; 2]) -> Option<i64> {
        self.launches += 1;
        let fields = [
            self.global_tid(),
            ("correlationId", self.launches.into()),
            ("nameId", self.string(name)),
        ];
        self.insert("CUPTI_ACTIVITY_KIND_RUNTIME", times, &fields);
        Some(self.launches)
    }

    pub fn launch(&mut self, at: f64) -> Option<i64> {
        self.cuda_call("cudaLaunchKernel_v7000", [at, at + 0.005])
    }

    pub fn kernel(&mut self, name: &str, times: [f64; 2], launch: Option<i64>) {
        let fields = [
            &self.on_gpu(launch)[..],
            &[("demangledName", self.string(name))],
        ]
        .concat();
        self.insert("CUPTI_ACTIVITY_KIND_KERNEL", times, &fields);
    }

    /// Adds a copy from the host to the GPU.
    pub fn copy(&mut self, bytes: i64, times: [f64; 2]) {
        let fields = [
            &self.on_gpu(None)[..],
            &[("bytes", bytes.into()), ("copyKind", 1.into())],
        ]
        .concat();
        self.insert("CUPTI_ACTIVITY_KIND_MEMCPY", times, &fields);
    }

    pub fn collective(&mut self, name: &str, times: [f64; 2]) {
        self.collective_on(1, name, times);
    }

    pub fn collective_on(&mut self, handle: i64, name: &str, times: [f64; 2]) {
        let fields = [
            self.global_tid(),
            ("textId", self.string(name)),
            ("commHandle", handle.into()),
        ];
        self.insert("MPI_COLLECTIVES_EVENTS", times, &fields);
    }

    pub fn os_call(&mut self, name: &str, times: [f64; 2]) {
        let fields = [
            self.global_tid(),
            ("eventClass", 27.into()),
            ("nameId", self.string(name)),
        ];
        self.insert("OSRT_API", times, &fields);
    }

    /// Adds a hardware metric of GPU 0, with a sample in each millisecond from 0 on.
    pub fn metric(&mut self, name: &str, values: impl IntoIterator<Item = i64>) {
        self.sql(
            "CREATE TABLE TARGET_INFO_GPU_METRICS (typeId, metricId, metricName);
             CREATE TABLE GPU_METRICS (typeId, metricId, timestamp, value);",
        );
        let run = |statement, values: &[Value]| {
            self.connection
                .execute(statement, params_from_iter(values))
                .unwrap()
        };
        run(
            "INSERT INTO TARGET_INFO_GPU_METRICS VALUES (256, 1, ?)",
            &[name.to_owned().into()],
        );
        for (ms, value) in (0..).zip(values) {
            run(
                "INSERT INTO GPU_METRICS VALUES (256, 1, ?, ?)",
                &[(ms * MS).into(), value.into()],
            );
        }
    }

    /// Ends the capture at this time.
    pub fn finish(self, end: f64) {
        let duration = (end * MS as f64).round() as i64 + (self.offset * MS as f64) as i64;
        self.sql(&format!(
            "UPDATE ANALYSIS_DETAILS SET duration = {duration}; COMMIT"
        ));
    }
}
