#!/bin/bash
# -I and -S keep the working directory and site-packages off the path, so no file there can stand in for a module.
mkdir -p /logs/verifier
python3 -I -S -B /tests/check.py > /logs/verifier/reward.json
