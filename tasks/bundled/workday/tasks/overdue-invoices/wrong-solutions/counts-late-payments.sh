set -e
sed 's/ and day <= AS_OF//' /solution/reconcile.py > /tmp/reconcile.py
/opt/office/bin/python3 /tmp/reconcile.py
