set -e
sed 's/split(",")\[-1\]/split(",")[0]/' /solution/triage.py > /tmp/triage.py
python3 /tmp/triage.py
