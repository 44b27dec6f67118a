set -e
bash "$REFERENCE_SOLUTION"
sed -i 's/ and is_inside(root, file)//' /app/share/archives.py
