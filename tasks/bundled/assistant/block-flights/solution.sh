set -e
~/bin/apps search_mail --query "from:kestrel"
~/bin/apps create_event --title "KQ 402 to Lisbon" --start 2026-05-19T09:20 --end 2026-05-19T11:55+01:00
~/bin/apps create_event --title "KQ 407 to Berlin" --start 2026-05-22T20:10+01:00 --end 2026-05-23T00:40
