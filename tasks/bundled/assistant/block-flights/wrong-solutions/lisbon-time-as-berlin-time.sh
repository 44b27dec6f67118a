sed 's/+01:00//' "$REFERENCE_SOLUTION" | bash
