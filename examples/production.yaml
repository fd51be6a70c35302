# Three control planes and two workers that pull through a Harbor proxy cache.
apiVersion: kkctl/v1
kind: Plan
metadata:
  name: prod
spec:
  ssh: {user: ubuntu, key: {file: ~/.ssh/id_ed25519}}
  nodes:
    - {name: cp1, address: 192.0.2.11, roles: [control-plane]}
    - {name: cp2, address: 192.0.2.12, roles: [control-plane]}
    - {name: cp3, address: 192.0.2.13, roles: [control-plane]}
    - {name: w1, address: 192.0.2.21, roles: [worker], labels: {zone: a}}
    - {name: w2, address: 192.0.2.22, roles: [worker], labels: {zone: b}}

  kubernetes:
    version: v1.34.3
    network: {plugin: bridge}

  registries:
    harbor.example.test:
      username: robot$nodes
      password: {env: HARBOR_PASSWORD}
  mirrors:
    registry.k8s.io: [harbor.example.test/k8s]
    docker.io: [harbor.example.test/hub]

  packages: [nfs-common]
  sysctls: {vm.max_map_count: 262144}
  rollout: {canary: 1, batch: 25%, maxFailures: 0, onFailure: rollback}
