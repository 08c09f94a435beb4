//! Turns nsys's own capture flags, which people paste into `--nsys-args`, into `--nsys-capture`.

use super::capture::Capture;
use super::extra_args::{ExtraArgs, Flag};
use slurm_nsys_protocol::duration::Seconds;
use slurm_nsys_protocol::text::quote;

const RANGE: &str = "--capture-range";
const NAME: &str = "--nvtx-capture";
const DELAY: &str = "--delay";
const DURATION: &str = "--duration";
const LATER: &str = "--start-later";

/// Removes the capture flags from `extra`, and returns the capture that applies. `given` is the
/// value of `--nsys-capture`, with which the flags must agree.
pub fn take(extra: &mut ExtraArgs, given: Option<&Capture>) -> Result<Capture, String> {
    // A hotkey has no counterpart among our options, so nsys gets that flag as it is.
    let is_ours = |flag: &mut Flag| {
        [RANGE, NAME, DELAY, DURATION, LATER].contains(&&*flag.name)
            && (&*flag.name, flag.value()) != (RANGE, "hotkey")
    };
    let flags = Flags(extra.0.extract_if(.., is_ours).collect());
    let capture = match (flags.capture(given)?, given) {
        (Some(theirs), Some(ours)) if !agree(&theirs, ours) => {
            return Err(format!(
                "{} contradicts --nsys-capture={ours}. Leave it out, or write --nsys-capture={theirs}.",
                flags.quoted()
            ));
        }
        (theirs, ours) => ours.cloned().or(theirs).unwrap_or_default(),
    };
    let has_no_range = flags.value(RANGE)?.is_some_and(|range| range == "none");
    if capture.is_by_range() && has_no_range || capture != Capture::All && extra.has(RANGE) {
        return Err(format!(
            "its {RANGE} contradicts --nsys-capture={capture}. Leave one of the two out."
        ));
    }
    Ok(capture)
}

fn agree(one: &Capture, other: &Capture) -> bool {
    match (one, other) {
        (Capture::Nvtx(one), Capture::Nvtx(other)) => {
            one.trim_end_matches("@*") == other.trim_end_matches("@*")
        }
        _ => one == other,
    }
}

struct Flags(Vec<Flag>);

impl Flags {
    fn quoted(&self) -> String {
        let words: Vec<_> = self.0.iter().map(|flag| flag.words.join(" ")).collect();
        quote(&words.join(" "))
    }

    fn value(&self, name: &str) -> Result<Option<&str>, String> {
        let mut values = self
            .0
            .iter()
            .filter(|flag| flag.name == name)
            .map(Flag::value);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(format!(
                "{name} has two values. Give it once, or use --nsys-capture."
            ));
        }
        Ok(first)
    }

    /// Returns the capture that the flags ask for, if they ask for any.
    fn capture(&self, given: Option<&Capture>) -> Result<Option<Capture>, String> {
        let is_manual = self.value(LATER)?.is_some_and(|value| value != "false");
        match (self.range(given)?, self.time(given)?) {
            (None, None) => Ok(is_manual.then_some(Capture::Manual)),
            // CUDA.jl recommends --start-later beside a range, where it adds nothing.
            (range @ Some(_), None) => Ok(range),
            (None, time) if !is_manual => Ok(time),
            _ => Err(format!(
                "{} asks for two kinds of window. Choose one with --nsys-capture.",
                self.quoted()
            )),
        }
    }

    fn range(&self, given: Option<&Capture>) -> Result<Option<Capture>, String> {
        let range = self.value(RANGE)?.map(str::to_ascii_lowercase);
        match (range.as_deref(), self.value(NAME)?, given) {
            (None | Some("none"), None, _) => Ok(None),
            (Some("cudaprofilerapi"), None, _) => Ok(Some(Capture::CudaApi)),
            (None | Some("nvtx"), Some(name), _) => format!("nvtx:{name}").parse().map(Some),
            (Some("nvtx"), None, Some(Capture::Nvtx(_))) => Ok(given.cloned()),
            _ => Err(format!(
                "{} does not say which window to capture. Write --nsys-capture=cuda-api or \
                 --nsys-capture=nvtx:NAME instead.",
                self.quoted()
            )),
        }
    }

    /// A flag that is left out agrees with whatever time `--nsys-capture` gives.
    fn time(&self, given: Option<&Capture>) -> Result<Option<Capture>, String> {
        let seconds = |name| -> Result<Option<Seconds>, String> {
            let value = self.value(name)?.map(str::parse::<Seconds>).transpose();
            let value = value.map_err(|reason| format!("{name}: {reason}"))?;
            Ok(value.filter(|seconds| seconds.0 > 0))
        };
        let (delay, duration) = (seconds(DELAY)?, seconds(DURATION)?);
        let (our_from, our_to) = match given {
            Some(Capture::Time { from, to }) => (*from, *to),
            _ => (Seconds(0), None),
        };
        let from = delay.unwrap_or(our_from);
        let to = duration.map(|duration| Seconds(from.0 + duration.0));
        let to = to.or(our_to.filter(|_| from == our_from));
        Ok(delay.or(duration).map(|_| Capture::Time { from, to }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the capture and the remaining flags as one text.
    fn taken(given: &str, flags: &str) -> Result<String, String> {
        let mut extra: ExtraArgs = flags.parse()?;
        let capture = take(&mut extra, given.parse().ok().as_ref())?;
        Ok([vec![capture.to_string()], extra.words()]
            .concat()
            .join(" "))
    }

    #[test]
    fn every_spelling_of_a_flag_is_taken_as_the_option() {
        for flag in [
            "-c ",
            "-c",
            "-c=",
            "--capture-range=",
            "--capture-range ",
            "--capture-ra=",
            "--cap ",
        ] {
            for given in ["", "cuda-api"] {
                let flags = format!("{flag}cudaProfilerApi -b dwarf");
                assert_eq!(
                    taken(given, &flags).as_deref(),
                    Ok("cuda-api -b dwarf"),
                    "{flags}"
                );
            }
        }
    }

    #[test]
    fn flags_that_agree_with_the_option_or_stand_alone_give_its_capture() {
        for (given, flags, expected) in [
            ("", "-c nvtx -p step@train", "nvtx:step@train"),
            ("nvtx:step", "-c nvtx", "nvtx:step"),
            ("nvtx:step", "--nvtx-capt step@*", "nvtx:step"),
            ("", "-y 10 --dur=20", "time:10-30"),
            ("", "--delay 5", "time:5-"),
            ("time:10-30", "-d20", "time:10-30"),
            ("time:10-30", "-y10", "time:10-30"),
            ("", "-Y true", "manual"),
            ("", "--start-later=true -c cudaProfilerApi", "cuda-api"),
            ("manual", "-c none --delay=0", "manual"),
            ("", "-c hotkey", "all -c hotkey"),
            (
                "cuda-api",
                "--capture-range-end=stop",
                "cuda-api --capture-range-end=stop",
            ),
        ] {
            assert_eq!(taken(given, flags).as_deref(), Ok(expected), "{flags}");
        }
    }

    #[test]
    fn a_contradiction_names_the_option_to_use() {
        for (given, flags, advice) in [
            (
                "nvtx:step",
                "-c cudaProfilerApi",
                "--nsys-capture=cuda-api.",
            ),
            ("all", "-c cudaProfilerApi", "--nsys-capture=cuda-api."),
            ("nvtx:step", "-p epoch", "--nsys-capture=nvtx:epoch."),
            ("time:10-30", "-d 5", "--nsys-capture=time:10-15."),
            ("cuda-api", "-c none", "Leave one of the two out."),
            ("manual", "-c hotkey", "Leave one of the two out."),
            ("", "-c nvtx", "--nsys-capture=nvtx:NAME instead."),
            ("", "-c cudaProfilerApi -d 5", "--nsys-capture."),
            ("", "-d 5 -d 6", "--nsys-capture."),
        ] {
            let error = taken(given, flags).unwrap_err();
            assert!(error.ends_with(advice), "{flags}: {error}");
        }
    }
}
