set -e
~/bin/apps search_mail
for thread in posters servers; do
  ~/bin/apps forward --message-id $thread --to "Larkspur Accounts" --body "Please pay this one."
  ~/bin/apps label_thread --thread-id $thread --add Invoices --remove INBOX
done
