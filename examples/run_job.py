#!/usr/bin/env python3
"""Runs a job through Kafka and prints its reply: examples/run_job.py echo hello

Needs confluent-kafka. Reads GODEL_KAFKA, GODEL_KAFKA_PREFIX and GODEL_TEAM.
"""

import json
import os
import sys
import uuid
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

BROKERS = os.environ.get("GODEL_KAFKA", "127.0.0.1:9092")
PREFIX = os.environ.get("GODEL_KAFKA_PREFIX", "godel")
TEAM = os.environ.get("GODEL_TEAM", "default")
PATIENCE_SECONDS = 30


def listen_for_replies() -> Consumer:
    """Fixes where it starts before it returns, so that no later reply is missed."""
    consumer = Consumer(
        {
            "bootstrap.servers": BROKERS,
            "group.id": f"{PREFIX}.example-job",  # Required, but never joined.
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
        }
    )
    topic = f"{PREFIX}.replies"
    found = consumer.list_topics(topic, PATIENCE_SECONDS).topics[topic]
    if found.error:
        sys.exit(f"cannot read {topic}: {found.error.str()}")
    ends = [TopicPartition(topic, number) for number in found.partitions]
    for end in ends:
        _, end.offset = consumer.get_watermark_offsets(end, PATIENCE_SECONDS)
    consumer.assign(ends)
    return consumer


def send(command: dict[str, object]) -> None:
    def check(error: object, _message: object) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": BROKERS, "partitioner": "murmur2_random"})
    value = json.dumps(command)
    producer.produce(f"{PREFIX}.commands", value, key=TEAM, on_delivery=check)
    producer.flush()


def main(argv: list[str]) -> int:
    command_id = str(uuid.uuid4())
    with closing(listen_for_replies()) as replies:
        data = {"argv": argv}
        send({"id": command_id, "team": TEAM, "type": "agent.run", "data": data})
        while True:
            message = replies.poll(1)
            if message is None:
                continue
            if message.error():
                print(message.error(), file=sys.stderr)
            elif message.key() == command_id.encode():
                reply = json.loads(message.value() or b"")
                print(json.dumps(reply))
                return 0 if reply["ok"] else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
