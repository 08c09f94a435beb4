//! Finds the likeliest reason why a report has no events.

use super::warnings::{Problem, RankWarning, Reason};
use slurm_nsys_job::manifest::{Exit, Manifest};
use slurm_nsys_job::notice::Code;

/// Each of these flags makes nsys collect during only a part of the run.
const WINDOW_FLAGS: [&str; 3] = ["--capture-range=", "--delay=", "--start-later="];
const NO_CUDA: RankWarning = RankWarning::Known(Problem::NoCudaEvents);

/// Returns the reason for which the rank's manifest and warnings give the most specific evidence.
pub fn reason(manifest: Option<&Manifest>, warnings: &[RankWarning]) -> Reason {
    let certain = [Problem::SecondProfiler, Problem::NsysOlderThanDriver].map(RankWarning::Known);
    if let Some(warning) = certain.into_iter().find(|own| warnings.contains(own)) {
        return Reason::Warning(warning);
    }
    match manifest {
        Some(manifest) => from_manifest(manifest),
        None if warnings.contains(&NO_CUDA) => Reason::Warning(NO_CUDA),
        None => Reason::Other(
            "the program may have made no call of the kinds that were traced, while nsys \
             collected. Check --trace."
                .into(),
        ),
    }
}

fn from_manifest(manifest: &Manifest) -> Reason {
    if let Some(notice) = manifest
        .notices()
        .into_iter()
        .find(|notice| notice.code == Code::ProgramNotTraced)
    {
        return Reason::Warning(RankWarning::Job(notice));
    }
    if let Some(exit) = manifest.exit.filter(|exit| *exit != Exit::Code(0)) {
        return Reason::Other(format!(
            "the program {exit}, perhaps before it did anything that is traced. See the job's \
             output."
        ));
    }
    let mut notices = manifest.notices().into_iter();
    if let Some(notice) =
        notices.find(|notice| matches!(notice.code, Code::ApiNotTraced | Code::DefaultApiNotTraced))
    {
        return Reason::Warning(RankWarning::Job(notice));
    }
    let mut flags = manifest.nsys.iter().flat_map(|nsys| &nsys.arguments);
    if flags.any(|flag| WINDOW_FLAGS.iter().any(|start| flag.starts_with(start))) {
        return Reason::Other(
            "nothing was recorded inside the window, which may have missed the work. Widen \
             --nsys-capture."
                .into(),
        );
    }
    let traced = manifest
        .granted
        .as_ref()
        .map_or(&[][..], |granted| &granted.trace);
    if traced.iter().any(|api| api == "cuda") {
        return Reason::Warning(NO_CUDA);
    }
    Reason::Other(format!(
        "only {} was traced, and no such call was recorded. Name more with --nsys=API,...",
        traced.join(",")
    ))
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
                Some(Problem::NsysOlderThanDriver),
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
            (
                json!({
                    "warnings": ["reworded."],
                    "notices": [{"code": "api-not-traced", "cause": "reworded."}],
                }),
                None,
                "reworded.",
            ),
            (json!({"granted": granted("cuda")}), None, "'spawn'"),
            (
                json!({"granted": granted("nvtx")}),
                None,
                "only nvtx was traced",
            ),
        ];
        for (manifest, warning, expected) in cases {
            let warnings = Vec::from_iter(warning.map(RankWarning::Known));
            let cause =
                reason(Some(&serde_json::from_value(manifest).unwrap()), &warnings).to_string();
            assert!(cause.contains(expected), "{cause}");
        }
    }
}
