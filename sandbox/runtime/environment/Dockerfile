# The task environment for Docker. BASE is any Debian 12 image with python3.
ARG BASE
FROM ${BASE}

# Empty unless PAWBENCH_CA_BUNDLE is set.
COPY extra-ca.crt /usr/local/share/ca-certificates/

RUN update-ca-certificates \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      build-essential chromium curl file fonts-liberation fonts-wqy-zenhei git jq nodejs npm \
      procps scrot sqlite3 unzip wget xauth xvfb zip \
 && rm -rf /var/lib/apt/lists/* \
 && echo 'export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"' > /etc/chromium.d/container

ENV PATH=/opt/python/bin:$PATH \
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt \
    PLAYWRIGHT_CHROMIUM_EXECUTABLE_PATH=/usr/bin/chromium

ARG PIP_INDEX_URL
COPY requirements.txt /opt/
RUN python3 -m venv /opt/python \
 && /opt/python/bin/pip install --no-cache-dir --requirement /opt/requirements.txt
