#!/bin/bash
# -I and -S keep the working directory and site-packages off the path, so no file there can stand in for a module.
mkdir -p /logs/verifier
if python3 -I -S -B /tests/check.py --verbose; then reward=1; else reward=0; fi
echo "$reward" > /logs/verifier/reward.txt
