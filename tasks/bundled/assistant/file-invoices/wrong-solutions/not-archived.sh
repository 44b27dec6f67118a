sed 's/ --remove INBOX//' "$REFERENCE_SOLUTION" | bash
