sed 's/ --video//' "$REFERENCE_SOLUTION" | bash
