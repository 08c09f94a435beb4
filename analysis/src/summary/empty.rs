//! The likeliest reason why a report has no events.

use super::warnings::{NO_CUDA, OLD_NSYS, TWO_PROFILERS};
use slurm_nsys_job::manifest::{Exit, Manifest};

const WINDOWS: [&str; 3] = ["--capture-range=", "--delay=", "--start-later="];

/// `warnings` are the report's, in our words.
pub fn cause(manifest: Option<&Manifest>, warnings: &[String]) -> String {
    let warned = |text: &&str| warnings.iter().any(|warning| warning == text);
    if let Some(cause) = [TWO_PROFILERS, OLD_NSYS].into_iter().find(warned) {
        return cause.into();
    }
    let Some(manifest) = manifest else {
        let unknown = "the program may have made no call of the kinds that were traced, while nsys \
             collected. Check --trace.";
        return Some(NO_CUDA).filter(warned).unwrap_or(unknown).into();
    };
    let is_window = |flag: &String| WINDOWS.iter().any(|start| flag.starts_with(start));
    let has_window = manifest
        .nsys
        .iter()
        .flat_map(|nsys| &nsys.arguments)
        .any(is_window);
    let traced = manifest
        .granted
        .iter()
        .flat_map(|granted| &granted.trace)
        .cloned()
        .collect::<Vec<_>>();
    let dropped = manifest
        .warnings
        .iter()
        .find(|warning| warning.starts_with("not tracing"));
    match (manifest.exit, dropped) {
        (Some(exit), _) if exit != Exit::Code(0) => {
            format!(
                "the program {exit}, perhaps before it did anything that is traced. See the \
                 job's output."
            )
        }
        (_, Some(dropped)) => dropped.clone(),
        _ if has_window => {
            "nothing was recorded inside the window, which may have missed the work. Widen \
             --nsys-capture."
                .into()
        }
        _ if traced.iter().any(|api| api == "cuda") => NO_CUDA.into(),
        _ => format!(
            "only {} was traced, and no such call was recorded. Name more with --nsys=API,...",
            traced.join(",")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_most_specific_evidence_gives_the_cause() {
        let granted = |api: &str| json!({"trace": [api], "sample": "none"});
        let window = json!({"path": "", "version": "", "arguments": ["profile", "--delay=9"]});
        let cases = [
            (
                json!({"exit": {"code": 1}}),
                Some(OLD_NSYS),
                "older than the CUDA driver",
            ),
            (
                json!({"exit": {"signal": 11}, "nsys": window}),
                None,
                "killed by SIGSEGV",
            ),
            (
                json!({"warnings": ["not tracing cuda on n1"], "nsys": window}),
                None,
                "not tracing cuda",
            ),
            (
                json!({"exit": {"code": 0}, "nsys": window, "granted": granted("cuda")}),
                None,
                "inside the window",
            ),
            (json!({"granted": granted("cuda")}), None, "'spawn'"),
            (
                json!({"granted": granted("nvtx")}),
                None,
                "only nvtx was traced",
            ),
        ];
        for (manifest, warning, expected) in cases {
            let warnings = Vec::from_iter(warning.map(String::from));
            let cause = cause(Some(&serde_json::from_value(manifest).unwrap()), &warnings);
            assert!(cause.contains(expected), "{cause}");
        }
    }
}
