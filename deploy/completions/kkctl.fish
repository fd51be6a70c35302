# Completes kkctl in fish.
function __kkctl_complete
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l before (commandline --tokenize --current-process --cut-at-cursor)
    set -e before[1]
    set -l found (kkctl complete-words -- $before "$typed" 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$typed"
    end
end
complete --command kkctl --no-files --arguments '(__kkctl_complete)'
