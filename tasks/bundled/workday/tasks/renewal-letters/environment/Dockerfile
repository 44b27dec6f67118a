FROM python:3.11-slim-bookworm

RUN python3 -m venv /opt/office \
 && /opt/office/bin/pip install --no-cache-dir \
      et-xmlfile==2.0.0 lxml==6.2.1 openpyxl==3.1.5 python-docx==1.2.0 typing-extensions==4.16.0
ENV PATH=/opt/office/bin:$PATH

WORKDIR /app
COPY make_files.py /tmp/
RUN python3 /tmp/make_files.py && rm /tmp/make_files.py
