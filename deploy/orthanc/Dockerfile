# Orthanc is under the GPL. It runs apart from cstd, which only calls its REST API.
FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends curl orthanc orthanc-dicomweb \
    && rm -rf /var/lib/apt/lists/* && install --directory --owner orthanc /data
COPY orthanc.json /etc/cstd/orthanc.json
# Without it, each image that is forwarded waits 40 ms for an acknowledgement.
ENV TCP_NODELAY=1
USER orthanc
CMD ["/usr/sbin/Orthanc", "/etc/cstd/orthanc.json"]
