set -e
sed 's/ letter.sections\[0\].footer,//' /solution/merge.py > /tmp/merge.py
/opt/office/bin/python3 /tmp/merge.py
