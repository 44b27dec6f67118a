FROM python:3.11-slim-bookworm

COPY make_logs.py /tmp/
RUN python3 /tmp/make_logs.py /var/log/portal \
 && rm /tmp/make_logs.py \
 && useradd --create-home --shell /bin/bash analyst \
 && install --directory --owner analyst --group analyst /app

WORKDIR /app
COPY --chown=analyst:analyst RUNBOOK.md ./
