# Completes kkctl in bash. Where kkctl offers nothing, bash offers file names.
_kkctl() {
  local word
  COMPREPLY=()
  while IFS=$'\t' read -r word _; do
    COMPREPLY+=("$word")
  done < <(kkctl complete-words -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _kkctl kkctl
