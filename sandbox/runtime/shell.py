"""Give a command the tools that an image sets up in `~/.bashrc`, as conda, nvm and rustup do."""

import shlex

# Most .bashrc files return at once unless the shell is interactive, so an interactive shell reads the file and reports
# its variables and functions. The command then runs in a plain shell, without aliases or what the file prints.
_REPORT = ". ~/.bashrc 3>&-; export -n PWD OLDPWD SHLVL; export -p >&3; declare -f >&3"
_LOAD = (
    "if [ -r ~/.bashrc ]; then shopt -s extglob; "
    f'eval "$("$BASH" --norc -ic {shlex.quote(_REPORT)} 3>&1 >/dev/null 2>&1 </dev/null)" 2>/dev/null; '
    "shopt -u extglob; fi"
)


def with_bashrc(command: str) -> str:
    """Return a line for bash that runs `command` with the variables and functions from `~/.bashrc`."""
    return f"{_LOAD}; eval -- {shlex.quote(command)}"
