"""Checks each line of stdin against a schema: validate.py SCHEMA

Prints one line for each: `ok`, or what is wrong with it.
"""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

schema = json.loads(Path(sys.argv[1]).read_bytes())
Draft202012Validator.check_schema(schema)
validator = Draft202012Validator(schema)
for line in sys.stdin.buffer:
    error = best_match(validator.iter_errors(json.loads(line)))
    print("ok" if error is None else f"{error.json_path}: {error.message}")
