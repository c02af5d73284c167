"""Runs PyPI's rlms on the model at OPENAI_BASE_URL: baseline.py CONTEXT CONCURRENCY ROUNDS

It prints a line of JSON for each round.
"""

import json
import os
import sys
import time
from pathlib import Path

# Its clients are loaded on first use, and would otherwise be counted as work.
import rlm.clients.openai  # noqa: F401
from rlm.core.rlm import RLM

path, concurrency, rounds = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
# Its REPLs replace sys.stdout, and parallel ones fail to put it back.
results = sys.stdout
import_seconds = time.process_time()

for _ in range(rounds):
    began = time.time()
    runner = RLM(
        backend="openai",
        backend_kwargs={
            "model_name": "scripted",
            "base_url": os.environ["OPENAI_BASE_URL"],
            "api_key": os.environ["OPENAI_API_KEY"],
        },
        max_depth=2,
        max_concurrent_subcalls=concurrency,
    )
    answer = runner.completion(path.read_text(), root_prompt="Go.").response
    result = {"answer": answer, "began": began, "import_seconds": import_seconds}
    print(json.dumps(result), file=results, flush=True)
