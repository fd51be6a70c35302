/** The plan that `kkctl init` prints. It must be valid as it stands, and with every commented setting switched on. */
export const STARTER_PLAN = `## A kkctl plan. Put in your hosts, then run: kkctl apply plan.yaml
## Lines with one # are settings to switch on. docs/reference/plan.md lists every field.
apiVersion: kkctl/v1
kind: Plan
metadata:
  name: my-cluster
spec:
  ## Used only to install the agents. With no key and no password, ssh-agent and ~/.ssh are tried.
  ssh:
    user: root ## or a user who may sudo
    # key: {file: ~/.ssh/id_ed25519}
    # password: {env: SSH_PASSWORD} ## any secret: a string, {env: NAME}, {file: PATH} or {exec: [PROGRAM, ARG]}

  ## For one machine, list one node with both roles. The address localhost needs no SSH.
  nodes:
    - {name: cp1, address: 192.0.2.11, roles: [control-plane]}
    - {name: w1, address: 192.0.2.21, roles: [worker]}
    - {name: w2, address: 192.0.2.22, roles: [worker], labels: {zone: a}}

  ## To manage hosts only, leave this and the roles out.
  kubernetes:
    version: v1.34.3
    network:
      plugin: bridge ## needs no image, and all nodes on one subnet
      # podCIDR: 10.233.64.0/18
      # serviceCIDR: 10.233.0.0/18

  ## How to reach a registry, as a mirror or in its own right.
  # registries:
  #   harbor.example.test:8080:
  #     plainHTTP: true
  #     username: robot$ci
  #     password: {env: HARBOR_PASSWORD}
  ## Where pulls go first. Images keep their names.
  # mirrors:
  #   registry.k8s.io: [harbor.example.test:8080/k8s]

  # packages: [nfs-common]
  # sysctls: {vm.max_map_count: 262144}
  # files:
  #   - path: /etc/motd
  #     content: "Managed by kkctl\\n"
  #     select: {roles: [worker]}

  ## How a change spreads: one node first, then a quarter at a time, undone if a node turns unhealthy.
  # rollout: {canary: 1, batch: 25%, maxFailures: 0, onFailure: rollback}
`;
