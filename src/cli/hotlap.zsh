#compdef hotlap
# Completion of hotlap for zsh. The program says what may come next.

local program=${(Q)words[1]/#\~\//$HOME/}
local -a lines candidates
lines=(${(f)"$("$program" __complete "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
local kind=${lines[1]% *} start=${lines[1]#* }

if [[ $kind == command ]]; then
    shift $((start + 1)) words
    ((CURRENT -= start + 1))
    _normal
    return
fi

((start)) && compset -p $start
case $kind in
files) _files ;;
directories) _files -/ ;;
words)
    candidates=(${${lines[2,-1]%$'\t'}/$'\t'/:})
    _describe hotlap candidates
    ;;
*) return 1 ;;
esac
