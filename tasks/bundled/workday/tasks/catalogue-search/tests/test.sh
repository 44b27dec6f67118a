#!/bin/bash
# -E, -S and the script's own folder keep the working directory and site-packages off the path, so no file there can
# stand in for a module.
mkdir -p /logs/verifier
if python3 -E -S -B /tests/check.py --verbose --failfast; then reward=1; else reward=0; fi
echo "$reward" > /logs/verifier/reward.txt
