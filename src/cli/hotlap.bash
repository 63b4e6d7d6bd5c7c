# Completion of hotlap for bash. The program says what may come next.

_hotlap() {
    # bash splits --sort=count in three. starts[] has each whole word's place in COMP_WORDS.
    local rest=${COMP_LINE:0:COMP_POINT} words=() starts=() at part
    for ((at = 0; at <= COMP_CWORD; at++)); do
        if ((at == 0)) || [[ $rest == [[:space:]]* ]]; then
            words+=("") starts+=("$at")
            rest=${rest#"${rest%%[![:space:]]*}"}
        fi
        part=${rest:0:${#COMP_WORDS[at]}}
        words[-1]+=$part rest=${rest:${#part}}
    done

    local program=${1/#\~\//$HOME/} typed=${words[-1]} kind start candidate
    COMPREPLY=()
    {
        read -r kind start
        while IFS=$'\t' read -r candidate _; do
            candidate=${typed:0:start}$candidate
            [[ $candidate == "$typed"* ]] && COMPREPLY+=("${candidate:${#typed}-${#2}}")
        done
    } < <("$program" __complete "${words[@]:1}" 2>/dev/null)

    case $kind in
    files) compopt -o default ;;
    directories) compopt -o dirnames ;;
    command)
        at=${starts[start + 1]}
        if declare -F _command_offset >/dev/null; then
            _command_offset "$at"
        elif ((at == COMP_CWORD)) && [[ $2 != */* ]]; then
            mapfile -t COMPREPLY < <(compgen -c -- "$2")
        else
            compopt -o default
        fi
        ;;
    esac
}

complete -F _hotlap hotlap
