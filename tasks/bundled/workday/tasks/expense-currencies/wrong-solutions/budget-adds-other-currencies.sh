set -e
bash "$REFERENCE_SOLUTION"
sed -i '/and expense.currency == money.HOME/d' /app/expenses/budgets.py
