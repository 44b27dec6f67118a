set -e
bash "$REFERENCE_SOLUTION"
~/bin/apps create_event --title "KQ 118 to Vienna" --start 2026-05-05T07:10 --end 2026-05-05T08:25
