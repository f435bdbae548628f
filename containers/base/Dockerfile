# A stock Debian or Ubuntu image, made ready for this machine's network.
ARG BASE
FROM $BASE
LABEL crossprof=""
USER root
COPY . /tmp/context/
# ca-certificates, once installed, adds the bundle to the system's. Until then apt needs telling.
RUN cd /tmp/context \
 && mv apt-install /usr/local/sbin/ \
 && echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/crossprof \
 && printf '%s;\n' 'APT::Install-Recommends "false"' 'APT::Update::Error-Mode "any"' \
      'Acquire::Languages "none"' 'Acquire::Retries "2"' >/etc/apt/apt.conf.d/90crossprof \
 && if [ -s authorities.crt ]; then \
      install -D -m 644 authorities.crt /usr/local/share/ca-certificates/host.crt \
      && echo 'Acquire::https::CAInfo "/usr/local/share/ca-certificates/host.crt";' \
           >>/etc/apt/apt.conf.d/90crossprof; \
    fi \
 && rm -r /tmp/context
