#!/bin/bash
set -euo pipefail
/opt/office/bin/python3 "$(dirname "$0")/merge.py"
