set -e
bash "$REFERENCE_SOLUTION"
sed -i 's/ retries_used = 0,//' /app/jobs/queue.py
