#!/bin/sh
# Prints every event that Kafka has, one a line, and then each new one.
# Needs kcat. Reads GODEL_KAFKA and GODEL_KAFKA_PREFIX.
exec kcat -C -qu -b "${GODEL_KAFKA:-127.0.0.1:9092}" -t "${GODEL_KAFKA_PREFIX:-godel}.events" \
    -o beginning -X isolation.level=read_committed
