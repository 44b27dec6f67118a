"""Convert documents to text and pictures for the judge. They are untrusted, so only a sandbox opens them."""
