#!/usr/bin/env python3
"""Prints a line for each event, and goes on after a restart from where it was.

Needs confluent-kafka. Reads GODEL_KAFKA and GODEL_KAFKA_PREFIX.
"""

import json
import os
import sys
from contextlib import closing, suppress

from confluent_kafka import Consumer

BROKERS = os.environ.get("GODEL_KAFKA", "127.0.0.1:9092")
PREFIX = os.environ.get("GODEL_KAFKA_PREFIX", "godel")


def follow(consumer: Consumer) -> None:
    consumer.subscribe([f"{PREFIX}.events"])
    while True:
        message = consumer.poll(1)
        if message is None:
            continue
        if message.error():
            print(message.error(), file=sys.stderr)
            continue
        event = json.loads(message.value() or b"")
        print(event["time"], event["id"], event["type"], event["subject"], flush=True)
        # Only once it is handled. After a crash an event can come twice, with one id.
        consumer.store_offsets(message)


def main() -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": BROKERS,
            "group.id": f"{PREFIX}.example",
            "auto.offset.reset": "earliest",
            "enable.auto.offset.store": False,
            "isolation.level": "read_committed",
        }
    )
    with closing(consumer), suppress(KeyboardInterrupt):
        follow(consumer)


if __name__ == "__main__":
    main()
