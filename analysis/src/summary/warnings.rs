//! Puts the warnings of nsys into plain words, and finds those of different ranks that say the
//! same.

use super::digest::Kind;
use super::model::Rank;
use std::collections::BTreeSet;

pub const OLD_NSYS: &str = "nsys is older than the CUDA driver that the program loaded, so kernels may be missing. \
    Choose a later one with --nsys-use. In Julia, JULIA_CUDA_USE_COMPAT=false may be enough.";
pub const TWO_PROFILERS: &str = "another profiler inside the program kept nsys from tracing CUDA. It may be that of CUDA.jl \
    or PyTorch. Switch it off; in Julia, write CUDA.@profile external=true.";
const QUOTED: &str = "nsys says: ";
const NO_SAMPLES: &str = "nsys could not sample the CPU. 'srun slurm-nsys doctor' tells which --nsys-sample would \
     work.";
pub const NO_CUDA: &str = "CUDA was traced, but none was recorded. The program may have used no GPU, or only in a \
     process that it forked (in Python, use the 'spawn' start method). It may also have been \
     killed before CUDA's buffers were saved, or nsys's tracing may have failed.";

/// Part of a text of nsys, and ours for it.
const PLAIN: [(&str, &str); 17] = [
    ("is not supported by this build of Nsight Systems", OLD_NSYS),
    ("MULTIPLE_SUBSCRIBERS", TWO_PROFILERS),
    ("No CUDA events collected", NO_CUDA),
    ("CUDA profiling might have not been started", NO_CUDA),
    (
        "Unable to collect CPU kernel IP",
        "CPU samples leave out time in the Linux kernel. --nsys-sample=kernel asks for it.",
    ),
    ("Unable to configure the collection of CPU IP", NO_SAMPLES),
    (
        "Unable to configure the system to collect backtraces",
        "CPU samples have no call stacks on this node.",
    ),
    (
        "Scheduling information is absent",
        "thread states in the timeline are guesses, as nsys had no scheduling data.",
    ),
    (
        "throttled the collection of sampling",
        "Linux dropped CPU samples, as they came too fast. Lower the rate with --nsys-args.",
    ),
    (
        "Try to decrease sampling rate",
        "CPU samples were lost, so their counts are too low. Lower the rate with --nsys-args.",
    ),
    (
        "Not all CUDA events might have been",
        "the last CUDA events may be missing. Synchronise the GPU before the program or the \
         capture ends.",
    ),
    (
        "Not all NVTX events might have been",
        "the last NVTX ranges may be missing. A process may have been killed, or have outlived \
         the capture.",
    ),
    (
        "Not all OS runtime libraries events might",
        "the last OS calls may be missing. A process may have been killed, or have outlived the \
         capture.",
    ),
    (
        "ERR_NVGPUCTRPERM",
        "the driver denied nsys the GPU's counters. Ask your operators about \
         NVreg_RestrictProfilingToAdminUsers.",
    ),
    (
        "Already under profiling",
        "another program held the GPU's counters. If it is DCGM, 'srun slurm-nsys doctor' names \
         it.",
    ),
    (
        "No OS runtime libraries events collected",
        "OS calls were traced, but none was recorded. nsys leaves out short ones.",
    ),
    ("No NVTX events collected", "no NVTX range was recorded."),
];

/// `None` for a warning that the report itself belies: nsys gives some for each process that it
/// saw.
pub fn in_plain_words(diagnostic: &str, recorded: &BTreeSet<Kind>) -> Option<String> {
    let has = |kind| recorded.contains(&kind);
    let plain = PLAIN
        .iter()
        .find(|(theirs, _)| diagnostic.contains(theirs))
        .map(|(_, ours)| *ours);
    let is_belied = (plain == Some(NO_CUDA) && recorded.iter().any(|kind| kind.is_cuda()))
        || (diagnostic.starts_with("No NVTX events") && (has(Kind::Nvtx) || has(Kind::Mpi)))
        || (diagnostic.starts_with("No OS runtime") && has(Kind::OsCalls));
    (!is_belied).then(|| plain.map_or_else(|| format!("{QUOTED}{diagnostic}"), Into::into))
}

/// The same for the texts of two ranks that differ only in their nodes and the names of their
/// files. In a text of nsys numbers do not count either, as they are counts of events and ids of
/// processes.
pub fn gist(text: &str, rank: &Rank) -> String {
    let text = rank.node.as_ref().map_or(text.into(), |node| {
        text.replace(&format!("on {node}"), "on")
    });
    let mut text = rank.rank.map_or(text.clone(), |number| {
        text.replace(&format!("rank{number:04}"), "rank")
    });
    if text.starts_with(QUOTED) {
        text.retain(|c| !c.is_ascii_digit());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_warnings_are_reworded_belied_ones_dropped_and_others_quoted() {
        let no_cuda = "No CUDA events collected. Does the process use CUDA?";
        assert_eq!(
            in_plain_words(no_cuda, &[Kind::Nvtx].into()).as_deref(),
            Some(NO_CUDA)
        );
        assert_eq!(in_plain_words(no_cuda, &[Kind::CudaApi].into()), None);
        assert_eq!(
            in_plain_words("Odd.", &[].into()).as_deref(),
            Some("nsys says: Odd.")
        );
    }

    #[test]
    fn texts_of_two_ranks_say_the_same_unless_a_number_of_ours_differs() {
        let rank = |number, node: &str| Rank {
            rank: Some(number),
            node: Some(node.into()),
            ..Rank::default()
        };
        let cases = [
            (
                "see rank0003.log on left.",
                "see rank0012.log on right.",
                true,
            ),
            ("nsys says: lost 12.", "nsys says: lost 7.", true),
            ("exited with status 1.", "exited with status 137.", false),
        ];
        for (first, second, is_same) in cases {
            assert_eq!(
                gist(first, &rank(3, "left")) == gist(second, &rank(12, "right")),
                is_same,
                "{first}"
            );
        }
    }
}
