FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN scripts/build-static /kube-approver

FROM scratch
COPY --from=build /kube-approver /usr/local/bin/kube-approver
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["kube-approver"]
CMD ["run"]
