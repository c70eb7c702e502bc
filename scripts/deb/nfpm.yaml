name: mini
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The mini authors
description: Kubernetes-compatible cluster in one binary
license: Apache-2.0
recommends: [ca-certificates, dbus]
contents:
  - {src: mini, dst: /usr/bin/mini}
  - {src: mini.service, dst: /lib/systemd/system/mini.service}
  - {src: mini-agent.service, dst: /lib/systemd/system/mini-agent.service}
  - {src: LICENSE, dst: /usr/share/doc/mini/copyright}
scripts:
  postinstall: postinst
  preremove: prerm
  postremove: postrm
