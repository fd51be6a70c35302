#compdef kkctl
# Completes kkctl in zsh, either sourced after compinit or saved as _kkctl on $fpath.
_kkctl() {
  local -a found
  found=(${(f)"$(kkctl complete-words -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  found=("${(@)found/$'\t'/:}")
  if (($#found)); then _describe kkctl found; else _files; fi
}
if [[ $funcstack[1] == _kkctl ]]; then _kkctl "$@"; else compdef _kkctl kkctl; fi
