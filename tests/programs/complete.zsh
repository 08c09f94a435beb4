# Prints what zsh offers at the end of each argument, a command line. It types them into a zsh on a terminal.
work=$(mktemp -d)
trap 'rm -rf $work' EXIT
cp packaging/completions/slurm-nsys.zsh $work/_slurm-nsys
cat >$work/.zshrc <<'END'
fpath=($ZDOTDIR $fpath)
autoload compinit && compinit -u -D
# Notes the matches instead of inserting one. A call with -O, -A or -D only asks.
compadd() {
    if (( ${@[(I)-[OAD]]} )); then builtin compadd "$@"; return; fi
    local -a hits
    builtin compadd -O hits "$@"
    print -rn -- "$hits " >>$ZDOTDIR/offers
    builtin compadd "$@"
}
offer() { zle complete-word; BUFFER=; print >>$ZDOTDIR/offers; print OFFERED }
zle -N offer && bindkey '^I' offer
unsetopt autolist automenu
print READY
END
zmodload zsh/zpty
zpty shell ZDOTDIR=$work TERM=vt100 zsh -d -i
zpty -r shell _ '*READY*'
for line; do
    zpty -wn shell $line$'\t'
    zpty -r shell _ '*OFFERED*'
done
# First, as the terminal's shell runs the trap too.
cat $work/offers
zpty -d shell
