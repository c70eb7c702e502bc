# Each case creates a Service with the spec "create", and then changes it with the merge patch
# "patch" or replaces its spec with "put". The last write is refused with every text in "faults",
# or else gives the values in "want": null is absent, "given" is present, and "kept" is present
# and as it was after the creation. Cases are applied in order to one cluster, with 10.96.0.0/16.
- create: {ports: [{port: 80}]}
  want: {type: ClusterIP, clusterIP: given, clusterIPs/0: given, ipFamilies: [IPv4], ipFamilyPolicy: SingleStack, internalTrafficPolicy: Cluster,
    externalTrafficPolicy: null, sessionAffinity: None, ports/0: {port: 80, protocol: TCP, targetPort: 80}}
- create: {clusterIP: None, selector: {a: b}, sessionAffinity: ClientIP, ipFamilyPolicy: PreferDualStack}
  want: {clusterIPs: [None], ipFamilies: [IPv4], sessionAffinityConfig: {clientIP: {timeoutSeconds: 10800}}}
- create: {clusterIP: None, ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv4, IPv6]}
  want: {clusterIPs: [None]}
- create: {type: ExternalName, externalName: example.com.}
  want: {clusterIP: null, ipFamilies: null, ipFamilyPolicy: null, internalTrafficPolicy: null}
- create: {externalIPs: [192.0.2.7], ports: [{port: 80}]}
  want: {externalTrafficPolicy: Cluster}
- create: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, externalTrafficPolicy: Local, ports: [{port: 80}]}
  want: {ports/0/nodePort: null, healthCheckNodePort: given}
- create: {type: NodePort, clusterIP: 10.96.0.20, ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP, nodePort: 30053}]}
  want: {clusterIPs: [10.96.0.20], ports/0/nodePort: 30053}

- create: {clusterIP: 10.96.0.20, ports: [{port: 80}]}
  faults: [spec.clusterIPs, "failed to allocate IP 10.96.0.20: provided IP is already allocated"]
- create: {clusterIP: 10.96.0.1, ports: [{port: 80}]}
  faults: [provided IP is already allocated]
- create: {clusterIP: 10.97.0.1, ports: [{port: 80}]}
  faults: [failed to allocate IP 10.97.0.1]
- create: {clusterIP: 10.96.255.255, ports: [{port: 80}]}
  faults: [does not match the current range]
- create: {clusterIP: 10.96.0.0, ports: [{port: 80}]}
  faults: [does not match the current range]
- create: {clusterIP: none, ports: [{port: 80}]}
  faults: ["spec.clusterIPs[0]", must be a valid IP address]
- create: {clusterIPs: [10.96.0.21], ports: [{port: 80}]}
  faults: ["must be empty when `clusterIP` is not specified"]
- create: {type: NodePort, ports: [{port: 80, nodePort: 30053, protocol: SCTP}]}
  faults: ["spec.ports[0].nodePort: Invalid value: 30053: provided port is already allocated"]
- create: {type: NodePort, ports: [{port: 80, nodePort: 8080}]}
  faults: [provided port is not in the valid range. The range of valid ports is 30000-32767]
- create: {type: NodePort, ports: [{name: a, port: 80, nodePort: 30054}, {name: b, port: 81, nodePort: 30054}]}
  faults: ["spec.ports[1].nodePort"]
- create: {type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 30053, ports: [{port: 80}]}
  faults: [provided port is already allocated]
- create: {type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 30055, ports: [{port: 80, nodePort: 30055}]}
  faults: [provided port is already allocated]
- create: {ipFamilyPolicy: RequireDualStack, ports: [{port: 80}]}
  faults: [spec.ipFamilyPolicy, not configured for dual-stack]
- create: {ipFamilies: [IPv6], ports: [{port: 80}]}
  faults: ["spec.ipFamilies[0]", not configured on this cluster]
- create: {}
  faults: ["spec.ports: Required value"]
- create: {type: NodePort, clusterIP: None, ports: [{port: 80}]}
  faults: ["may not be set to 'None' for NodePort services"]
- create: {type: ExternalName, clusterIP: 10.96.0.22}
  faults: ["spec.externalName: Required value", "spec.clusterIPs: Forbidden"]
- create:
    ports: [{port: 80, nodePort: 30056}, {name: B, port: 80, targetPort: "8080"}, {name: c, port: 0, protocol: ICMP}]
    selector: {a: "b c"}
    externalIPs: [127.0.0.1]
    healthCheckNodePort: 30057
    internalTrafficPolicy: Near
    loadBalancerSourceRanges: [192.0.2.0/24]
    sessionAffinity: ClientIP
    sessionAffinityConfig: {clientIP: {timeoutSeconds: 0}}
  faults: ["spec.ports[0].name: Required", "spec.ports[0].nodePort: Forbidden", "spec.ports[1].name: Invalid", "spec.ports[1]: Duplicate", must contain at least one letter,
    "spec.ports[2].port: Invalid", "spec.ports[2].protocol: Unsupported", spec.selector, "spec.externalIPs[0]", spec.healthCheckNodePort,
    spec.internalTrafficPolicy, "spec.LoadBalancerSourceRanges: Forbidden", spec.sessionAffinityConfig.clientIP.timeoutSeconds]
- create: {externalTrafficPolicy: Local, ports: [{port: 80}]}
  faults: [may only be set for externally-accessible services]

- create: &balancer {type: LoadBalancer, externalTrafficPolicy: Local, ports: [{name: a, port: 80}, {name: b, port: 81}]}
  put: *balancer
  want: {clusterIP: kept, clusterIPs: kept, ports: kept, healthCheckNodePort: kept, ipFamilies: kept}
- create: *balancer
  patch: {type: NodePort}
  want: {ports: kept, externalTrafficPolicy: Local, healthCheckNodePort: null, allocateLoadBalancerNodePorts: null}
- create: *balancer
  patch: {type: ClusterIP}
  want: {clusterIP: kept, ports/0/nodePort: null, externalTrafficPolicy: null, healthCheckNodePort: null}
- create: *balancer
  patch: {type: ExternalName, externalName: example.com}
  want: {clusterIP: null, clusterIPs: null, ipFamilies: null, ipFamilyPolicy: null, internalTrafficPolicy: null, ports/1/nodePort: null}
- create: *balancer
  patch: {externalTrafficPolicy: Cluster}
  want: {healthCheckNodePort: null}
- create: *balancer
  patch: {healthCheckNodePort: 30058}
  faults: [spec.healthCheckNodePort, field is immutable]
- create: *balancer
  patch: {loadBalancerClass: example.com/lb}
  faults: [may not change once set]
- create: *balancer
  patch: {clusterIP: 10.96.0.23}
  faults: ["spec.clusterIPs[0]", may not change once set]
- create: {ports: [{port: 80}]}
  patch: {clusterIP: None}
  faults: [may not change once set]
- create: {clusterIP: None, selector: {a: b}, ports: [{port: 80}]}
  put: {selector: {a: b}, ports: [{port: 80}]}
  want: {clusterIP: None}
- create: {ports: [{port: 80}]}
  patch: {type: LoadBalancer, externalTrafficPolicy: Local}
  want: {clusterIP: kept, ports/0/nodePort: given, healthCheckNodePort: given}
- create: {ports: [{port: 80}]}
  put: {type: ExternalName, externalName: example.com}
  want: {clusterIP: null, clusterIPs: null}
- create: {type: ExternalName, externalName: example.com}
  put: {type: NodePort, ports: [{port: 80}]}
  want: {clusterIP: given, ports/0/nodePort: given, ipFamilies: [IPv4]}
- create: {type: NodePort, ports: [{name: a, port: 80, nodePort: 30059}]}
  put: {type: NodePort, ports: [{name: a, port: 80}, {name: b, port: 81, nodePort: 30059}]}
  want: {ports/0/nodePort: given, ports/1/nodePort: 30059}
- create: {type: NodePort, ports: [{port: 80, nodePort: 30060}]}
  patch: {type: ClusterIP, ports: [{port: 80, nodePort: 30061}]}
  faults: ["may not be used when `type` is 'ClusterIP'"]
- create: {type: NodePort, ports: [{port: 80, nodePort: 30062}]}
  patch: {ports: [{port: 80, nodePort: 30060}]}
  faults: [provided port is already allocated]
- create: {type: NodePort, ports: [{port: 80, nodePort: 30063}]}
  patch: {type: ClusterIP}
  want: {ports/0/nodePort: null}
- create: {type: NodePort, ports: [{port: 80, nodePort: 30063}]}
  want: {ports/0/nodePort: 30063}
