# Completion for fish. The binary says what may come next, from its own command tables.
function __postern_complete
    set -l words (commandline -opc | string replace -r '^~' $HOME)
    set -l current (commandline -ct)
    set -l option (string match -r -- '^--[^=]+=' $current)
    if set -q option[1]
        set -a words (string trim --right --chars = -- $option)
        set current (string replace -- $option '' $current)
    end

    set -l offers ($words[1] complete -- $words[2..] "$current" 2>/dev/null)
    or set offers (__fish_complete_path "$current")
    string join \n -- "$option"$offers
end

complete --command postern --no-files --arguments '(__postern_complete)'
