# Completion for bash. The binary says what may come next, from its own command tables.
_postern() {
    # shellcheck disable=SC2034 # _init_completion sets them all
    local cur prev words cword split offers word
    _init_completion -s -n : || return

    local typed=("${words[@]:1:cword-1}")
    [[ $split != true ]] || typed+=("$prev") # the first half of --option=value
    offers=$("${words[0]/#\~/$HOME}" complete -- "${typed[@]/#\~/$HOME}" "$cur" 2>/dev/null) || {
        _filedir
        return
    }
    while IFS=$'\t' read -r word _; do
        [[ -z $word || $word != "$cur"* ]] || COMPREPLY+=("$word")
    done <<<"$offers"
}
complete -F _postern postern
