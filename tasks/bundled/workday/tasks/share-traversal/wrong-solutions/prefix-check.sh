set -e
bash "$REFERENCE_SOLUTION"
sed -i 's/file.resolve().is_relative_to(root.resolve())/str(file.resolve()).startswith(str(root.resolve()))/' /app/share/paths.py
