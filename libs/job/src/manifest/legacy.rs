//! Recognises the warnings in manifests that were written before notices had codes.
//!
//! This is the only place that looks at the wording of a warning. The texts here are those of
//! released versions, so they do not change when a message is reworded.

use crate::notice::{Code, Notice};

/// The ways in which advice on converting a raw capture has started.
const ADVICE_TO_CONVERT: [&str; 3] = [
    " To convert the raw capture, run",
    " If the raw capture is whole,",
    " If its window had closed by then,",
];

pub fn notice(warning: &str) -> Notice {
    let Some(advice) = ADVICE_TO_CONVERT
        .iter()
        .find_map(|start| warning.find(start))
    else {
        let code = if warning.starts_with("not tracing") {
            Code::ApiNotTraced
        } else {
            Code::Unknown
        };
        return Notice::new(code, warning, "");
    };
    let code = if warning.starts_with("no report: nsys could not convert") {
        Code::NotConverted
    } else if warning.starts_with("the task was killed") {
        Code::TaskKilledWithRawCapture
    } else {
        Code::NsysFailedWithRawCapture
    };
    Notice::new(code, &warning[..advice], &warning[advice + 1..])
}
