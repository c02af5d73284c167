# shellcheck shell=sh
# What llama and minilm share: conda-forge's llama-server, and a model from Hugging Face in its format.
# Each sets `repository` first.

# shellcheck source=tests/services/service.sh
. "$(dirname "$0")/service.sh"

home="${XDG_CACHE_HOME:-$HOME/.cache}/godel/llama"
server="$home/server/bin/llama-server"
model="$home/$(basename "${repository:?}").gguf"

# In a subshell, so that no server inherits the lock.
install() (
    "$tests/install" curl:curl
    mkdir -p "$home"
    exec 9>"$home/lock"
    flock 9
    if ! [ -x "$server" ]; then
        if ! command -v micromamba >/dev/null; then
            echo "Put micromamba on the PATH, to fetch llama.cpp from conda-forge, and try again" >&2
            exit 1
        fi
        micromamba create --quiet -y -p "$home/server" -c conda-forge 'llama.cpp=*=cpu*' >&2
    fi
    if ! [ -s "$model" ]; then
        python=$("$tests/venv" gguf "$tests/services/to_gguf.txt")
        "$python" "$tests/services/to_gguf.py" "$repository" "$model.part" >&2
        mv "$model.part" "$model"
    fi
)

# serve PORT FLAG...
# Nothing saves a slot: that flag is there to name the folder, for is_running.
serve() {
    in_background "$server" --model "$model" --host 127.0.0.1 --threads 1 --parallel 1 --offline --metrics \
        --slot-save-path "$dir/" --port "$@"
}

answers() {
    curl --fail --noproxy '*' --max-time 5 "http://127.0.0.1:$1/health"
}
