# From the repository's root: docker build -f deploy/Dockerfile -t loopsight .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/loopsight && /opt/loopsight/bin/pip install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=build /opt/loopsight /opt/loopsight
RUN useradd --uid 10001 --create-home --home-dir /data loopsight && install -d -o 10001 -m 700 /state
USER 10001
WORKDIR /data
# The secret that keys digests has a volume of its own, so that a copy of the runs does not hold it.
ENV XDG_STATE_HOME=/state
VOLUME /data /state

# On this address loopsight starts only if it is given LOOPSIGHT_TOKEN.
ENV PATH=/opt/loopsight/bin:$PATH LOOPSIGHT_HOST=0.0.0.0
EXPOSE 4317 4318 8787
HEALTHCHECK CMD ["python", "-c", "import socket; socket.create_connection(('127.0.0.1', 8787), 3)"]
ENTRYPOINT ["loopsight"]
CMD ["serve"]
