set -e
bash "$REFERENCE_SOLUTION"
~/bin/apps delete_event --event-id security
