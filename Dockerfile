# The server, without torch. Mount an export at /model; docs/serving.md has the commands.
FROM python:3.12-slim
WORKDIR /src
COPY requirements-runtime.txt ./
RUN pip install --no-cache-dir -r requirements-runtime.txt "openvino>=2026.5,<2027"
COPY pyproject.toml README.md LICENSE ./
COPY hf_ood_prompt hf_ood_prompt
RUN pip install --no-cache-dir --no-deps .
WORKDIR /
USER 65534:65534
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health', timeout=5)"]
ENTRYPOINT ["hf-ood-prompt", "serve", "/model", "--host", "0.0.0.0", "--port", "8000"]
