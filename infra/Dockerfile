FROM python:3.12-slim

WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY memrouter memrouter
COPY consumer consumer
# The standard torch wheel brings its CUDA libraries, so one image serves CPU and GPU.
RUN pip install --no-cache-dir --constraint constraints.txt . \
    && useradd --create-home --uid 1000 memrouter \
    && install -d -o memrouter /home/memrouter/.cache

USER memrouter
WORKDIR /home/memrouter
ENTRYPOINT ["memrouter"]
CMD ["serve"]
