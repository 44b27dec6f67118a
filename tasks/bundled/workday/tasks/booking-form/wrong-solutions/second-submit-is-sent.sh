set -e
bash "$REFERENCE_SOLUTION"
sed -i '/if (isSending) return;/d' /app/public/booking.js
