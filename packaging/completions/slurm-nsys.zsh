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
    'summary\:"say why a job was slow"'
    'convert\:"turn raw captures into reports"'
    'start\:"open a capture on all ranks"'
    'stop\:"close the capture on all ranks"'
    'policy\:"work with the policy file"'
    'status\:"show the leases of this node"'
    'restore\:"undo all leases of this node"'
)
if ((CURRENT == 2)); then
    _arguments $help '(- *)--version[print the version]' "1:command:(($commands))"
    return
fi
shift words
((CURRENT--))
case $words[1] in
doctor | status) _arguments $help '--json[print JSON]' ;;
summary)
    _arguments $help '*:reports:_files -g "*.(nsys-rep|qdstrm|sqlite)"' \
        '(--csv)--json[print everything as JSON]' \
        '(--json)--csv[print everything as CSV]' \
        '--html=[also write a page with charts]:page:_files' \
        '--top=[rows of each table]:rows: ' \
        '--iteration=[the range that is one iteration]:range: ' \
        '--iterations=[only these iterations]:first-last: ' \
        '--from=[only what follows this time]:time: ' \
        '--to=[only what comes before this time]:time: ' \
        '--jobs=[reports to work on at once]:reports: ' \
        '--nsys-use=[the nsys that exports]:name or path:_files' \
        '--timeout=[give up on an export that makes no progress]:seconds: '
    ;;
convert)
    _arguments $help '*:raw captures:_files -g "*.qdstrm"' \
        '--jobs=[captures to convert at once]:captures: ' \
        '--nsys-use=[the nsys whose importer converts]:name or path:_files' \
        '--timeout=[give up on a conversion that makes no progress]:seconds: '
    ;;
selftest)
    _arguments $help '--json[print JSON]' \
        '(--judge)--keep=[work in this new folder, and keep it]:folder:_files -/' \
        '(--keep)--judge=[judge a folder that was kept]:folder:_files -/'
    ;;
start | stop) _arguments $help '1:job:{_slurm_nsys_ask squeue --me -h -t running -o %A}' ;;
policy) _slurm_nsys_policy ;;
restore) _arguments $help ;;
esac
