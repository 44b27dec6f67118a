#!/bin/bash
set -euo pipefail
cp -R "$(dirname "$0")/app/." /app/
