//! Takes the numbers out of NVTX names that differ only by a counter.

/// PyTorch's `emit_nvtx` appends these to the name of each operator.
const OPERATOR_SUFFIXES: [&str; 4] = [", seq = ", ", op_id = ", ", sizes = ", ", input_op_ids = "];
/// A number after one of these words counts the turns of a loop.
const LOOP_WORDS: [&str; 10] = [
    "step",
    "timestep",
    "iter",
    "iteration",
    "it",
    "batch",
    "epoch",
    "cycle",
    "round",
    "frame",
];
/// A number after one of these words tells ranks or objects apart, and counts nothing.
const ID_WORDS: [&str; 3] = ["rank", "id", "seq"];
/// A range whose name starts or ends with one of these words is likely to be an iteration.
const ITERATION_WORDS: [&str; 4] = ["step", "timestep", "iter", "iteration"];
const SEPARATORS: [char; 7] = [' ', '#', '_', '-', '=', ':', '.'];

#[derive(Debug, PartialEq, Eq)]
pub struct Folded {
    pub text: String,
    /// The name's last number, unless that is an id.
    pub number: Option<u32>,
    /// This is set if the name ends in a number that may be a counter, as in `sweep 7`, or a part
    /// of the name, as in `layer 7`. It is the text in front of that number.
    pub before_unsure_number: Option<String>,
    pub is_operator: bool,
}

/// Splits a name into words in lower case, at other characters and where `camelCase` has a capital.
pub fn words(name: &str) -> Vec<String> {
    let is_one_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic()
            && b.is_ascii_alphabetic()
            && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    };
    let parts = name.as_bytes().chunk_by(is_one_word);
    let words = parts.filter(|part| part[0].is_ascii_alphabetic());
    words
        .map(|word| String::from_utf8_lossy(word).to_ascii_lowercase())
        .collect()
}

pub fn sounds_like_an_iteration(name: &str) -> bool {
    let words = words(name);
    let is_one = |word: &String| ITERATION_WORDS.contains(&word.as_str());
    words.first().is_some_and(is_one)
        || words
            .last()
            .is_some_and(|last| is_one(last) || last == "batch")
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

pub fn fold(name: &str) -> Folded {
    let suffix = OPERATOR_SUFFIXES
        .iter()
        .filter_map(|suffix| name.find(suffix))
        .min();
    let mut rest = &name[..suffix.unwrap_or(name.len())];
    let mut folded = Folded {
        text: String::new(),
        number: None,
        before_unsure_number: None,
        is_operator: suffix.is_some(),
    };
    while let Some(at) = rest.find(|c: char| c.is_ascii_digit()) {
        let (before, (digits, after)) = (&rest[..at], split_digits(&rest[at..]));
        let stem = before.trim_end_matches(SEPARATORS);
        let word = words(stem)
            .pop()
            .filter(|_| stem.ends_with(|c: char| c.is_ascii_alphabetic()));
        let follows = |list: &[&str]| {
            word.as_deref().is_some_and(|word| list.contains(&word))
                && !after.starts_with(char::is_alphabetic)
        };
        let is_last = after.is_empty() && stem.len() < before.len() && !stem.is_empty();
        rest = after;
        if follows(&LOOP_WORDS) {
            folded.number = digits.parse().ok();
            // The name may go on with the number of turns, as in `step 7/100`.
            let total = ["/", " of "]
                .iter()
                .find_map(|word| after.strip_prefix(word))
                .map(split_digits);
            rest = total
                .filter(|(digits, _)| !digits.is_empty())
                .map_or(after, |(_, after)| after);
        } else if follows(&ID_WORDS) {
            // An id is dropped, and numbers nothing.
        } else if let Some(number) = digits
            .parse()
            .ok()
            .filter(|_| is_last && folded.number.is_none())
        {
            folded.number = Some(number);
            folded.before_unsure_number = Some(format!("{}{before}", folded.text));
        } else {
            folded.text.extend([before, digits]);
            continue;
        }
        folded.text += stem;
    }
    folded.text += rest;
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_go_and_other_numbers_stay() {
        let cases = [
            ("aten::mm, seq = 12, op_id = 99", "aten::mm", None),
            ("aten::add, op_id = 3, sizes = [[2, 2]]", "aten::add", None),
            (
                "FSDP::pre_forward (blocks.3.x), op_id = 5",
                "FSDP::pre_forward (blocks.3.x)",
                None,
            ),
            ("ProfilerStep#7", "ProfilerStep", Some(7)),
            ("step7", "step", Some(7)),
            ("Epoch 2 step 7/100: loss", "Epoch step: loss", Some(7)),
            ("rank 3 iteration=9", "rank iteration", Some(9)),
            (
                "Xla:#module=dot.6,program_id=11#",
                "Xla:#module=dot.6,program_id#",
                None,
            ),
            ("conv2", "conv2", None),
            ("split 3d", "split 3d", None),
            ("42", "42", None),
            ("é 1 é", "é 1 é", None),
        ];
        for (name, text, number) in cases {
            let folded = fold(name);
            assert_eq!(
                (&*folded.text, folded.number, folded.before_unsure_number),
                (text, number, None)
            );
        }
        let unsure = fold("layer_12");
        assert_eq!(
            (
                &*unsure.text,
                unsure.number,
                unsure.before_unsure_number.as_deref()
            ),
            ("layer", Some(12), Some("layer_"))
        );
    }

    #[test]
    fn only_whole_words_make_a_name_an_iterations() {
        let names = [
            "step",
            "ProfilerStep",
            "train_batch",
            "iter loop",
            "aten::batch_norm",
            "writer",
        ];
        assert_eq!(
            names.map(sounds_like_an_iteration),
            [true, true, true, true, false, false]
        );
    }
}
