# shellcheck shell=bash
# BASH_ENV names this file. A login shell's /etc/profile drops pip's folder of programs from PATH.
if shopt -q login_shell && [[ :$PATH: != *:/home/user/.local/bin:* ]]; then
    PATH=/home/user/.local/bin:$PATH
fi
