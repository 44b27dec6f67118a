set -e
~/bin/apps read_thread --thread-id kickoff
guests=imke@larkspur.example,tobias@larkspur.example,wen@larkspur.example
~/bin/apps check_availability --people $guests --date 2026-05-14
~/bin/apps create_event --title "Harbour app kickoff" --start 2026-05-14T14:15 --end 2026-05-14T15:00 \
  --guests $guests --video
