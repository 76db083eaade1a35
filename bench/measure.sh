#!/bin/sh
# Compare stock and patched PostgreSQL.  See --help and docs/benchmarks.md.
PYTHONPATH=$(dirname "$0") exec python3 -B -m harness "$@"
