sed 's/posters servers/posters servers cards/' "$REFERENCE_SOLUTION" | bash
