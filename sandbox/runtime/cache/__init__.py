"""What this package keeps on disk to save time: installations, downloads and images. Listing it, and freeing it."""
