"""Evaluates each line of input in the namespace of `applications`, and prints the result as one line of JSON."""

import json
import sys

import applications

for expression in sys.stdin:
    try:
        reply = {"value": eval(expression, vars(applications))}
    except Exception as error:
        reply = {"error": str(error)}
    print(json.dumps(reply), flush=True)
