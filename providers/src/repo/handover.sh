# shellcheck shell=sh
# Runs in a sandbox, and sends out a checkout's commits and working tree without changing it.
#
# It prints `head ID` if there is one, `tree ID`, `omitted PATH` for what it could not take, an empty
# line, and a pack. It uses a git folder of its own, so the agent's configuration, hooks and locks
# do not matter.

folder=$1 scratch=$2 config=$3 base=$4 given=$5
lent_index_time=$6 # If set, the agent's .git is passed over, and the index that was lent is in $scratch.index.
max_blocks=$7      # If set, larger files are omitted.
shift 7            # The rest are pairs: a lent submodule's path, and the commit to record for it.

NO_GIT=3 NO_FOLDER=4

set -euf
for name in $(env | sed -n 's/^\(GIT_[A-Za-z0-9_]*\)=.*/\1/p'); do unset "$name"; done
unset CDPATH XDG_CONFIG_HOME
PATH=$PATH:/usr/bin:/bin
trap 'rm -rf "$scratch" "$scratch.index"' EXIT
cd "./$folder" || exit $NO_FOLDER
theirs=$PWD/.git
[ ! -f .git ] || theirs=$(cd "$(sed "s/^gitdir: //" .git)" && pwd) || theirs=$PWD/.git

# A run that was killed may have left its folder behind.
rm -rf "$scratch"
mkdir -m 700 "$scratch"
mkdir -p "$scratch/objects/info"
export HOME="$scratch" LC_ALL=C GIT_DIR="$scratch" GIT_WORK_TREE="$PWD"
export GIT_CONFIG_NOSYSTEM=1 GIT_ATTR_NOSYSTEM=1 GIT_OPTIONAL_LOCKS=0 GIT_NO_REPLACE_OBJECTS=1
printf '%s[core]\nsafecrlf=false\nbigFileThreshold=8m\n[pack]\nthreads=1\nwindowMemory=16m\n' "$config" >"$scratch/config"
[ ! -d "$theirs/info" ] || ln -s "$theirs/info" "$scratch/info"

has() { [ -n "$1" ] && git cat-file -e "$1" 2>/dev/null; }

borrow_their_git() {
    [ -d "$theirs/objects" ] && [ -d "$theirs/refs" ] && [ -f "$theirs/HEAD" ] || exit $NO_GIT
    printf '%s\n' "$theirs/objects" >"$scratch/objects/info/alternates"
    cp "$theirs/HEAD" "$scratch/HEAD"
    # shellcheck disable=SC2010 # Globbing is off, and git chose these names.
    for name in refs packed-refs shallow $(ls "$theirs" | grep '^sharedindex\.'); do
        [ ! -e "$theirs/$name" ] || ln -s "$theirs/$name" "$scratch/$name"
    done
    head=$(git rev-parse --quiet --verify 'HEAD^{commit}') || head=
    [ -n "$head" ] || [ -z "$base" ] || exit $NO_GIT
    # An index knows which ignored files are tracked, and which absent ones are not deleted.
    if ! { cp -p "$theirs/index" "$scratch/index" && git ls-files >/dev/null; } 2>/dev/null; then
        rm -f "$scratch/index"
        git read-tree "${head:---empty}"
    fi
}

start_from_lent_index() {
    mkdir "$scratch/refs"
    echo 'ref: refs/heads/none' >"$scratch/HEAD"
    mv "$scratch.index" "$scratch/index"
    touch -d "@$lent_index_time" "$scratch/index"
    head=
}

# Edits count even where git was told to look away. Files outside a sparse checkout stay as they are.
look_at_everything() {
    git ls-files -v | sed -n 's/^[a-z] //p' | git update-index --no-assume-unchanged --stdin
    git ls-files -t | sed -n 's/^S //p' >"$scratch/skipped"
    [ -s "$scratch/skipped" ] || return 0
    git update-index --no-skip-worktree --stdin <"$scratch/skipped"
    git ls-files --deleted | grep -Fxf "$scratch/skipped" | git update-index --skip-worktree --stdin
}

# The host has been through each lent submodule already.
pin_submodules() {
    while [ $# -gt 0 ]; do
        if [ -d "$1" ] && git ls-files --stage -- ":(literal)$1" | grep -q '^160000'; then
            git update-index --add --cacheinfo 160000 "$2" "$1"
            git update-index --skip-worktree -- "$1"
        fi
        shift 2
    done
}

# Any other repository inside the checkout comes back as plain files, since a link to it would lead
# nowhere. Git looks into such a folder once the index has an entry there, which `add` then removes.
open_nested_repositories() {
    git ls-files -z --stage -t | tr '\n\0' '\1\n' | sed -n 's/^H 160000 [0-9a-f]* 0.//p' | while IFS= read -r path; do
        [ ! -e "$path/.git" ] || git update-index --force-remove -- "$path"
    done
    entry=$(printf '100644 %s\t' "$(git hash-object --stdin </dev/null)")
    for _depth in 1 2 3 4 5 6 7 8; do
        git ls-files --others --exclude-standard -- "$@" | sed -n "s|^\(.*/\)\(\"*\)\$|$entry\1.godel-none\2|p" >"$scratch/nested"
        [ -s "$scratch/nested" ] || return 0
        git update-index --add --index-info <"$scratch/nested"
    done
}

add_files() {
    {
        printf '%s\0' "$@"
        [ -z "$max_blocks" ] || find . -name .git -prune -o -type f -size "+$max_blocks" \
            -exec printf ':(exclude,literal)%s\0' {} + || true
    } | git add --all --ignore-errors --pathspec-from-file=- --pathspec-file-nul 2>"$scratch/complaints" && return
    # Status 1 means that it passed over some files, which is better than nothing if they cannot be read.
    [ $? = 1 ] && ! grep -qE 'No space left|quota exceeded' "$scratch/complaints" && return
    tail -n 3 "$scratch/complaints" >&2
    exit 1
}

if [ -z "$lent_index_time" ]; then borrow_their_git; else start_from_lent_index; fi
look_at_everything
pin_submodules "$@"
# From here on the arguments are pathspecs: all of the checkout but the volumes that are mounted in it.
set -- .
cut -d ' ' -f 5 /proc/self/mountinfo | grep -F "$PWD/" >"$scratch/mounts" || true
while read -r place; do
    place=$(printf %b "$(printf %s "$place" | sed 's/\\/\\0/g')")
    case $place in "$PWD"/*) set -- "$@" ":(exclude,literal)${place#"$PWD"/}" ;; esac
done <"$scratch/mounts"
open_nested_repositories "$@"
git update-index -q --unmerged --ignore-submodules --refresh >/dev/null
add_files "$@"
tree=$(git write-tree --missing-ok)

[ -z "$head" ] || echo "head $head"
echo "tree $tree"
git ls-files --others --modified --exclude-standard -- "$@" | head -n 100 | sed 's/^/omitted /'
echo
{
    printf '%s\n' "$tree" ${head:+"$head"}
    if has "$base"; then printf '^%s\n' "$base" "$base^{tree}"; fi
    if has "$given"; then printf '^%s\n' "$given"; fi
} | git pack-objects --quiet --revs --stdout --delta-base-offset --missing=allow-any
