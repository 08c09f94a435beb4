//! Shortens the names of kernels, whose template arguments can fill a screen.

use foldhash::{HashMap, HashSet};
use std::cmp::Reverse;

/// A short name has at most this many template arguments.
const MAX_ARGUMENTS: usize = 3;
/// A shorter word is more likely to be a type than the name of an operation.
const MIN_OPERATION_BYTES: usize = 7;
/// A word with one of these parts is a type, or PyTorch's wrapping around an operation.
const NOT_OPERATIONS: [&str; 9] = [
    "BFloat16",
    "complex",
    "naryFunctor",
    "OffsetCalc",
    "LoadWith",
    "StoreWith",
    "Metadata",
    "_traits",
    "_params",
];
/// Only so many kernels get template arguments, as each is compared with all others.
const MAX_COMPARED: usize = 500;
/// These words occur in the template arguments of many kernels, and say nothing about any.
const FILLERS: [&str; 19] = [
    "at",
    "native",
    "c10",
    "std",
    "detail",
    "lambda",
    "instance",
    "operator",
    "const",
    "unnamed",
    "anonymous",
    "namespace",
    "void",
    "unsigned",
    "array",
    "TensorIteratorBase",
    "TensorIterator",
    "gpu_kernel_impl",
    "gpu_kernel_impl_nocast",
];

/// Returns a kernel's name without its type, namespaces, template arguments and parameters. That is
/// the `shortName` of nsys, and the name by which ncu picks kernels.
pub fn function_of(kernel: &str) -> &str {
    let (mut depth, mut start, mut last) = (0_usize, 0, kernel);
    // The function is the last word outside all brackets.
    for (at, c) in kernel.char_indices().chain([(kernel.len(), ' ')]) {
        if !matches!(c, '<' | '(' | '[' | '>' | ')' | ']' | ':' | ' ') {
            continue;
        }
        if depth == 0 && start < at {
            last = &kernel[start..at];
        }
        match c {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        start = at + 1;
    }
    last
}

pub fn is_nccl_kernel(kernel: &str) -> bool {
    function_of(kernel).starts_with("nccl")
}

/// Lists the words and numbers of a kernel's name besides its function, each once. Each comes with
/// false if it is a namespace.
fn arguments_of(kernel: &str) -> Vec<(&str, bool)> {
    let (function, mut seen) = (function_of(kernel), HashSet::default());
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let parts = kernel.split_inclusive(is_separator);
    let words = parts.map(|part| (part.trim_end_matches(is_separator), !part.ends_with(':')));
    words
        .filter(|(word, _)| {
            !word.is_empty() && *word != function && !FILLERS.contains(word) && seen.insert(*word)
        })
        .collect()
}

/// Returns a short name for each kernel, and no two are the same. It is the function, with the
/// rarest of the template arguments that tell the kernel from others of that function.
pub fn shorten(kernels: &[&str]) -> Vec<String> {
    let compared = &kernels[..kernels.len().min(MAX_COMPARED)];
    let arguments = Vec::from_iter(compared.iter().map(|kernel| arguments_of(kernel)));
    let functions = Vec::from_iter(kernels.iter().map(|kernel| function_of(kernel)));
    let mut frequency = HashMap::<&str, usize>::default();
    for (word, _) in arguments.iter().flatten() {
        *frequency.entry(word).or_default() += 1;
    }
    let telling_arguments = |index: usize| {
        let own = arguments.get(index).map_or(&[][..], Vec::as_slice);
        let mut rivals = Vec::from_iter(
            (0..compared.len())
                .filter(|other| *other != index && functions[*other] == functions[index]),
        );
        let has = |rival: usize, word: &str| arguments[rival].iter().any(|(own, _)| *own == word);
        // The name of an operation says more than a type or a number, so it is chosen first.
        let is_a_template = kernels[index].contains(&format!("{}<", functions[index]));
        let operations = own.iter().filter(|(word, is_no_namespace)| {
            is_a_template
                && *is_no_namespace
                && word.len() >= MIN_OPERATION_BYTES
                && !NOT_OPERATIONS.iter().any(|part| word.contains(part))
        });
        let mut next = operations.min_by_key(|(word, _)| (frequency[word], Reverse(word.len())));
        let mut chosen = Vec::new();
        while chosen.len() < MAX_ARGUMENTS {
            let shared = |word: &str| rivals.iter().filter(|rival| has(**rival, word)).count();
            let useful = || own.iter().filter(|(word, _)| shared(word) < rivals.len());
            let Some((best, _)) = next
                .take()
                .or_else(|| useful().min_by_key(|(word, _)| (shared(word), word.len())))
            else {
                break;
            };
            rivals.retain(|rival| has(*rival, best));
            chosen.push(*best);
        }
        chosen
    };
    let mut taken = HashMap::<String, usize>::default();
    let short = |(index, function): (usize, &&str)| {
        let name = match &telling_arguments(index)[..] {
            _ if kernels[index].starts_with(['[', '(']) => kernels[index].to_string(),
            [] => function.to_string(),
            chosen => format!("{function}<{}>", chosen.join(", ")),
        };
        match *taken
            .entry(name.clone())
            .and_modify(|count| *count += 1)
            .or_insert(1)
        {
            1 => name,
            count => format!("{name} #{count}"),
        }
    };
    functions.iter().enumerate().map(short).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_function_is_the_last_word_outside_brackets() {
        let cases = [
            ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"),
            (
                "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<(unsigned long)4096>)",
                "ncclDevKernel_SendRecv",
            ),
            (
                "void at::native::(anonymous namespace)::cat<a::b<float>, (int)2>(T1 *)",
                "cat",
            ),
            (
                "std::enable_if<!T7, void>::type internal::gemvx::kernel<int>(T13)",
                "kernel",
            ),
            (
                "void at::<unnamed>::é<x::[lambda(int) (instance 1)]>(int)",
                "é",
            ),
        ];
        assert_eq!(
            cases.map(|(kernel, _)| function_of(kernel)),
            cases.map(|(_, function)| function)
        );
    }

    #[test]
    fn short_names_differ_by_what_the_kernels_differ_in() {
        let each = |operation: &str, size: u32| {
            format!(
                "void at::native::each<(int){size}, \
                 at::native::{operation}Functor<float>::[lambda(int) (instance 1)]>(int, T3)"
            )
        };
        let kernels = [
            &each("Mul", 128),
            &each("Div", 128),
            &each("Div", 256),
            "void cutlass::Kernel2<cutlass_80_gemm>(T1::Params)",
            "fill(float *, int)",
            "f<1, 2>()",
            "f<2, 1>()",
            "[CUDA graph 4]",
        ];
        let expected = [
            "each<MulFunctor>",
            "each<DivFunctor, 128>",
            "each<DivFunctor, 256>",
            "Kernel2<cutlass_80_gemm>",
            "fill",
            "f",
            "f #2",
            "[CUDA graph 4]",
        ];
        assert_eq!(shorten(&kernels), expected);
    }
}
