"""What happened: SQLite, migrations and content-addressed blobs. All SQL lives here."""
