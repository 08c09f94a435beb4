//! Reads Python samples. nsys stores each as an NVTX mark, with the stack as its payload.

use super::calls::function_name;
use super::database::{Database, Result, number, text};
use super::event::{Event, EventKind, EventSink, process_of, thread_of};
use super::names::NameCache;
use super::nvtx;
use serde::Deserialize;
use std::collections::BTreeMap;

/// The samples are in a domain of this name from nsys 2025.1 on, and of the second before that.
const DOMAINS: [&str; 2] = ["Python Periodic Sampling", "Python Backtrace"];

#[derive(Deserialize)]
struct Stack {
    #[serde(rename = "Thread state", default)]
    state: String,
    /// The innermost frame comes first.
    #[serde(rename = "Frames")]
    frames: Vec<Frame>,
}

/// Both numbers are ids of strings.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Frame {
    function: i64,
    file: i64,
}

/// Names each sample after its innermost function. Returns true if there are samples whose stacks
/// the export has left out.
pub fn read(
    database: &Database,
    domains: &nvtx::Domains,
    sink: &mut impl EventSink,
) -> Result<bool> {
    if !domains.has_any(&DOMAINS) {
        return Ok(false);
    }
    let payload = database.column_or_null(nvtx::TABLE, "jsonText")?;
    let (kind, mut names, mut lacks_stacks) = (EventKind::PythonSample, NameCache::new(), false);
    database.for_each_row(
        &format!("start, {payload}, globalTid, domainId"),
        nvtx::TABLE,
        nvtx::MARKS,
        |row| {
            if !domains
                .of(row)
                .is_some_and(|domain| DOMAINS.contains(&&*domain.name))
            {
                return Ok(());
            }
            let payloads: Option<BTreeMap<String, Stack>> =
                text(row, 1).and_then(|json| serde_json::from_str(&json).ok());
            let Some(stack) = payloads.and_then(|payloads| payloads.into_values().next()) else {
                lacks_stacks = true;
                return Ok(());
            };
            // nsys samples sleeping threads too. Only the main thread's sleep holds a program up.
            let thread = number(row, 2);
            let matters = stack.state == "Running"
                || thread.is_some_and(|id| thread_of(id) == process_of(id));
            let Some(frame) = stack.frames.first().filter(|_| matters) else {
                return Ok(());
            };
            let [function, file] = [Some(frame.function), Some(frame.file)];
            let name = names.get(sink, kind, [file, function], || {
                // nsys escapes names such as <module> for its own window.
                let name = function_name(database.string(function)?, database.string(file)?);
                Ok(name.replace("&lt;", "<").replace("&gt;", ">"))
            })?;
            Ok(sink.add(Event::on_thread(kind, name, [number(row, 0), None], thread))?)
        },
    )?;
    Ok(lacks_stacks)
}
