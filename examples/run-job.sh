#!/usr/bin/env bash
# Runs a job through Kafka and prints its reply: examples/run-job.sh echo hello
# Needs kcat and jq. Reads GODEL_KAFKA, GODEL_KAFKA_PREFIX and GODEL_TEAM.
set -euo pipefail

brokers=${GODEL_KAFKA:-127.0.0.1:9092} prefix=${GODEL_KAFKA_PREFIX:-godel} team=${GODEL_TEAM:-default}
: "${1:?name a command to run}"
id=$(cat /proc/sys/kernel/random/uuid)

jq -cn --arg id "$id" --arg team "$team" '{$id, $team, type: "agent.run", data: {argv: $ARGS.positional}}' \
    --args -- "$@" |
    kcat -P -b "$brokers" -t "$prefix.commands" -k "$team" -X partitioner=murmur2_random

# From the beginning, since the reply may be there already.
exec 3< <(exec kcat -C -qu -b "$brokers" -t "$prefix.replies" -o beginning -X isolation.level=read_committed)
trap 'kill $! 2>/dev/null || true' EXIT
reply=$(jq -cn --arg id "$id" 'first(inputs | select(.id == $id)) | ., halt' <&3)

printf '%s\n' "$reply"
[[ $(jq .ok <<<"$reply") == true ]]
