"""What happened: SQLite, migrations and content-addressed blobs. All SQL lives here."""

from ..tasks.common import compatibility

compatibility.install()
