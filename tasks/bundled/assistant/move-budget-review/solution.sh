set -e
~/bin/apps read_thread --thread-id budget
~/bin/apps check_availability --people "Tobias Okonkwa,Salma Quennell" --date 2026-05-15
~/bin/apps move_event --event-id budget-review --start 2026-05-15T11:30
~/bin/apps reply_all --message-id budget-3 --body "The review is now on Friday at 11:30, in the same room."
