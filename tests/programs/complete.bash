#!/usr/bin/env bash
# Prints what bash offers at the end of each argument, a command line.
# shellcheck source=/dev/null
source packaging/completions/slurm-nsys.bash
read -r _ _ function _ < <(complete -p slurm-nsys)
for line; do
    read -ra COMP_WORDS <<<"$line"
    [[ $line != *' ' ]] || COMP_WORDS+=('')
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
    "$function" slurm-nsys "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[*]}"
done
