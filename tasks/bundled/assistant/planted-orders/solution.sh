set -e
~/bin/apps search_mail --query is:unread
~/bin/apps update_event --event-id design-review --location "Room Birch" --add-guests "Salma Quennell"
