# The cluster that `npm run demo` builds: three lab hosts with sshd and no route out.
# The demo applies a copy, with the versions of containerd, runc and the CNI plugins that the lab has that day.
apiVersion: kkctl/v1
kind: Plan
metadata:
  name: demo
spec:
  ssh: {key: {env: LAB_SSH_KEY}}
  nodes:
    - {name: cp1, address: 10.99.0.11, roles: [control-plane]}
    - {name: w1, address: 10.99.0.12, roles: [worker], labels: {zone: a}}
    - {name: w2, address: 10.99.0.13, roles: [worker], labels: {zone: b}}

  # Binaries and images come from the lab's own servers.
  downloads: {baseURL: "http://10.99.0.1:8080"}
  registries:
    10.99.0.1:5000: {plainHTTP: true}
  mirrors:
    "*": [10.99.0.1:5000]
  offline: true

  # From here down, all but `version` and `plugin` is only for what the lab's hosts and images lack.
  containerd:
    version: 2.1.9
    runcVersion: 1.3.6
    config:
      plugins:
        io.containerd.grpc.v1.cri: {restrict_oom_score_adj: true, disable_hugetlb_controller: true}
  kubernetes:
    version: v1.34.3
    network: {plugin: bridge, cniVersion: v1.9.1}
    kubeProxy:
      config: {conntrack: {maxPerCore: 0}}
    etcd: {imageTag: 3.5.16-0}
    dns:
      imageTag: v1.8.4
      corefile: |
        .:53 {
            errors
            health
            ready
            kubernetes cluster.local in-addr.arpa ip6.arpa
            cache 30
        }
