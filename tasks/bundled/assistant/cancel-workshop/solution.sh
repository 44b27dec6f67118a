set -e
~/bin/apps list_events --query workshop
~/bin/apps delete_event --event-id workshop-14
~/bin/apps send_mail --to "Imke Dravenholt,Wen Achterberg,Rufus Pellandine" \
  --subject "Cancelled: Thursday's supplier workshop" --body "The prototypes are held up. Next week's goes ahead."
