#!/bin/bash
# -I keeps the working directory off the path, so no file there can stand in for a module.
mkdir -p /logs/verifier
/opt/office/bin/python3 -I -B /tests/check.py > /logs/verifier/reward.json
