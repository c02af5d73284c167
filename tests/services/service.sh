# shellcheck shell=sh
# What the scripts beside this one share. Each defines install, launch and answers, then calls main.

tests=$(cd "$(dirname "$0")/.." && pwd)

# Debian starts and enables a service when it installs one: install_without_service PROGRAM
install_without_service() {
    if command -v "$1" >/dev/null; then return; fi
    "$tests/install" "$1:$1"
    if [ "$(id -u)" = 0 ]; then as_root=; else as_root=sudo; fi
    $as_root /usr/sbin/invoke-rc.d "$1" stop >&2
    $as_root /usr/sbin/update-rc.d "$1" disable >&2
}

# The command line names the folder, which rules out a zombie and a stranger with a reused pid.
is_running() {
    [ -s "$dir/pid" ] && grep -qsF "$dir/" "/proc/$(cat "$dir/pid")/cmdline"
}

in_background() {
    nohup "$@" >>"$dir/log" 2>&1 </dev/null &
    echo $! >"$dir/pid"
}

start() {
    install
    mkdir -p "$dir"
    is_running || launch "$@"
    deadline=$(($(date +%s) + 180))
    until answers "$1" >/dev/null 2>&1 && is_running; do
        sleep 0.1
        if ! is_running || [ "$(date +%s)" -gt "$deadline" ]; then
            stop
            echo "$0 did not start on port $1. The end of $dir/log:" >&2
            tail -n 20 "$dir/log" >&2
            exit 1
        fi
    done
}

stop() {
    if is_running; then
        pid=$(cat "$dir/pid")
        deadline=$(($(date +%s) + 30))
        kill -"${stop_signal:-TERM}" "$pid"
        while is_running; do
            sleep 0.1
            [ "$(date +%s)" -le "$deadline" ] || kill -KILL "$pid" || true
        done
    fi
    rm -f "$dir/pid"
}

main() {
    case "${1:-}:$#" in
        install:1) install ;;
        start:[3-9] | stop:2)
            action=$1
            dir=$(realpath -m "$2")
            shift 2
            "$action" "$@"
            ;;
        *)
            sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
            exit 2
            ;;
    esac
}
