FROM python:3.15-slim AS build
WORKDIR /source
COPY requirements.txt ./
RUN python -m venv /opt/lendscore \
    && /opt/lendscore/bin/pip install --no-cache-dir --no-deps --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY app app
COPY migrations migrations
RUN /opt/lendscore/bin/pip install --no-cache-dir --no-deps .

FROM python:3.15-slim
# LightGBM needs libgomp1. A new volume takes its owner and mode from the directory that it covers.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/lendscore --no-create-home lendscore \
    && install --directory --owner lendscore --group lendscore --mode 700 /var/lib/lendscore /var/lib/secrets
COPY --from=build /opt/lendscore /opt/lendscore
ENV PATH=/opt/lendscore/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/lendscore
EXPOSE 8000
CMD ["lendscore", "serve", "--host", "0.0.0.0"]
