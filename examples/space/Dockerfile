FROM python:3.11-slim
RUN useradd --create-home --uid 1000 user
COPY *.whl app.py /space/
RUN pip install --no-cache-dir "$(ls /space/*.whl)[app]"
USER user
WORKDIR /home/user
CMD ["python", "/space/app.py"]
