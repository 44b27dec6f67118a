#!/bin/bash
mkdir -p /logs/verifier

# check.py runs the agent's code as `nobody`, who may read /app but can neither read the tests nor write a reward.
chmod 700 /tests /logs/verifier
chmod -R a+rX /app

# -I and -S keep the working directory and site-packages off the path, so no file there can stand in for a module.
if python3 -I -S -B /tests/check.py --verbose; then reward=1; else reward=0; fi
echo "$reward" > /logs/verifier/reward.txt
