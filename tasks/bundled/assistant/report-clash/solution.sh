set -e
~/bin/apps list_events
~/bin/apps search_mail --query "pricing call"
~/bin/apps reply_all --message-id pricing --body "I have a conflict on Thursday until 12:00. Could we start later?"
