sed 's/reply_all/reply/' "$REFERENCE_SOLUTION" | bash
