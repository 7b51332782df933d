FROM python:3.11-slim

# The standard torch wheel brings its CUDA libraries, so one image serves CPU and GPU.
# `--build-arg UV_TORCH_BACKEND=cpu` takes torch from its makers' index, without them.
ARG UV_TORCH_BACKEND
ENV PATH=/opt/memrouter/bin:$PATH

# Dependencies first, so that a change to the code rebuilds only a small layer.
WORKDIR /src
COPY pyproject.toml constraints.txt ./
RUN python3 -m venv /opt/memrouter \
    && pip install --no-cache-dir --constraint constraints.txt uv \
    && uv pip install --no-cache --compile-bytecode --python /opt/memrouter \
        --constraint constraints.txt --requirements pyproject.toml --extra registry
COPY . .
RUN pip install --no-cache-dir --no-deps . \
    && useradd --create-home --uid 1000 memrouter \
    && install -d -o memrouter -g memrouter /home/memrouter/.cache

# On a GPU, torch would build a few kernels at run time, with a compiler that is not here.
ENV TORCH_DISABLE_NATIVE_JIT=1
USER 1000:1000
WORKDIR /home/memrouter
ENTRYPOINT ["memrouter"]
CMD ["serve"]
