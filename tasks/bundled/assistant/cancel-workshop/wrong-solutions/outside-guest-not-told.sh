sed 's/,Rufus Pellandine//' "$REFERENCE_SOLUTION" | bash
