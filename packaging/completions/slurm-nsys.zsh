#compdef slurm-nsys

# Offers the lines that a command of Slurm prints.
_slurm_nsys_ask() {
    compadd -- ${(f)"$(timeout 2 "$@" 2>/dev/null)"}
}

_slurm_nsys_policy() {
    if ((CURRENT == 2)); then
        _arguments $help '1:command:((check\:"validate a policy file" explain\:"show what a job is granted"))'
        return
    fi
    shift words
    ((CURRENT--))
    case $words[1] in
    check) _arguments $help '1::policy:_files' ;;
    explain)
        _arguments $help '1::policy:_files' \
            '--user=[the owner of the job]:user:_users' \
            '*--group=[one more group of that user]:group:_groups' \
            '--account=[the account of the job]:account: ' \
            '--partition=[the partition of the job]:partition:{_slurm_nsys_ask sinfo -h -o %R}' \
            '--node=[the host name of the node]:node:{_slurm_nsys_ask sinfo -h -o %n}' \
            '--exclusive[the job has the whole node]'
        ;;
    esac
}

local help='(- *)--help[print help]'
local -a commands=(
    'doctor\:"say what would work on this node"'
    'selftest\:"profile a built-in workload and check its reports"'
    'list\:"list the runs below a folder"'
    'summary\:"say why a job was slow"'
    'timeline\:"write all ranks into one trace for Perfetto"'
    'diff\:"say what changed between two runs"'
    'convert\:"turn raw captures into reports"'
    'start\:"open a capture on all ranks"'
    'stop\:"close the capture on all ranks"'
    'policy\:"work with the policy file"'
    'status\:"show the leases of this node"'
    'restore\:"undo all leases of this node"'
)
local -a scope=(
    '--iteration=[the range that is one iteration]:range: '
    '--iterations=[only these iterations]:first-last: '
    '--from=[only what follows this time]:time: '
    '--to=[only what comes before this time]:time: '
)
local -a nsys=(
    '--jobs=[reports to work on at once]:reports: '
    '--nsys-use=[the nsys that converts and exports]:name or path:_files'
    '--timeout=[give up after this long without progress]:seconds: '
    '--srun=-[have a Slurm step do the work]::options of srun: '
)
local job='1:job:{_slurm_nsys_ask squeue --me -h -t running -o %A}'
if ((CURRENT == 2)); then
    _arguments $help '(- *)--version[print the version]' "1:command:(($commands))"
    return
fi
shift words
((CURRENT--))
case $words[1] in
doctor | status) _arguments $help '--json[print JSON]' ;;
list) _arguments $help '1::folder:_files -/' '--json[print JSON]' ;;
summary)
    _arguments $help $scope $nsys '*:run:_files -g "*.(nsys-rep|qdstrm|sqlite)"' \
        '(--csv)--json[print everything as JSON]' \
        '(--json)--csv[print everything as CSV]' \
        '--html=[also write a page with charts]:page:_files' \
        '--top=[rows of each table]:rows: '
    ;;
timeline)
    _arguments $help $scope $nsys '*:run:_files -g "*.(nsys-rep|qdstrm|sqlite)"' \
        '(-o --output)'{-o+,--output=}'[the trace to write]:trace:_files' \
        '--ranks=[only these ranks]:ranks:(all first-per-node)' \
        '--pids=[only the workers with these pids]:pids: ' \
        '--max-slices=[past so many events, keep only some workers]:slices: '
    ;;
diff)
    _arguments $help $scope $nsys '*:run:_files -g "*.(nsys-rep|qdstrm|sqlite|json)"' \
        '--json[print JSON]' \
        '--html=[also write a page]:page:_files' \
        '--fail-above=[exit 1 if slower by more than this]:percent: ' \
        '--top=[rows of the table]:rows: '
    ;;
convert) _arguments $help $nsys '*:run:_files -g "*.qdstrm"' ;;
selftest)
    _arguments $help '--json[print JSON]' \
        '(--judge)--keep=[work in this new folder, and keep it]:folder:_files -/' \
        '(--keep)--judge=[judge a folder that was kept]:folder:_files -/'
    ;;
start) _arguments $help $job '--for=[close the window after this long]:time: ' ;;
stop) _arguments $help $job ;;
policy) _slurm_nsys_policy ;;
restore) _arguments $help ;;
esac
