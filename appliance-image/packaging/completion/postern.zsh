#compdef postern
# Completion for zsh. The binary says what may come next, from its own command tables.
local -a typed offers
local text
typed=("${(@Q)words[2,CURRENT-1]}")
compset -P 1 '--*=' && typed+=("${IPREFIX%=}")

if text=$("${words[1]/#\~/$HOME}" complete -- "${(@)typed/#\~/$HOME}" "$PREFIX" 2>/dev/null); then
    offers=(${${(f)text}/$'\t'/:})
    _describe postern offers
else
    _files
fi
