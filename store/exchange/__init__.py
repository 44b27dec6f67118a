"""Results in other tools' formats: reading them, storing them and writing them."""
