# Completes slurm-nsys in bash.
# shellcheck shell=bash

_slurm_nsys() {
    local word=$2 option=$3 command=${COMP_WORDS[1]} words='' kind=()
    local scope='--iteration --iterations --from --to' nsys='--jobs --nsys-use --timeout --srun'
    # bash makes three words of --html=FILE.
    [[ $option != = ]] || option=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $word != = ]] || word=
    ((COMP_CWORD > 1)) || command=
    [[ $command != policy ]] || ((COMP_CWORD == 2)) || command+=" ${COMP_WORDS[2]}"

    case $option in
    --html | -o | --output | --nsys-use | --keep | --judge) kind=(-f) ;;
    --user) kind=(-u) ;;
    --group) kind=(-g) ;;
    --node) words=$(timeout 2 sinfo -h -o %n 2>/dev/null) ;;
    --partition) words=$(timeout 2 sinfo -h -o %R 2>/dev/null) ;;
    --account | --top | --iteration | --iterations | --from | --to | --jobs | --timeout) ;;
    --for | --ranks | --pids | --max-slices | --fail-above) ;;
    *)
        case $command:$word in
        :-*) words='--help --version' ;;
        :*) words='doctor selftest list summary timeline diff convert start stop policy status restore' ;;
        doctor:* | status:* | list:-*) words='--help --json' ;;
        summary:-*) words="--help --json --csv --html --top $scope $nsys" ;;
        timeline:-*) words="--help --output --ranks --pids --max-slices $scope $nsys" ;;
        diff:-*) words="--help --json --html --fail-above --top $scope $nsys" ;;
        convert:-*) words="--help $nsys" ;;
        start:-*) words='--help --for' ;;
        selftest:*) words='--help --json --keep --judge' ;;
        'policy explain':-*) words='--help --user --group --account --partition --node --exclusive' ;;
        *:-*) words=--help ;;
        policy:*) words='check explain' ;;
        start:* | stop:*) words=$(timeout 2 squeue --me -h -t running -o %A 2>/dev/null) ;;
        list:* | summary:* | timeline:* | diff:* | convert:* | 'policy '*) kind=(-f) ;;
        esac
        ;;
    esac
    [[ ${kind[*]} != -f ]] || compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen "${kind[@]}" -W "$words" -- "$word")
}

complete -F _slurm_nsys slurm-nsys
