set -e
bash "$REFERENCE_SOLUTION"
sed -i '/number !== latest/d' /app/public/search.js
