import { isIP } from "node:net";
import { DEFAULT_API_PORT, endpointOf, kubernetesOf } from "../../plan/model/cluster.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import { hasFeature } from "../../shared/agent-features.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { distributionOf, type Plan } from "../core/plan.ts";
import { fileStep, serviceStep, step } from "../core/steps.ts";
import { addressOf, clusterNodes, type Target } from "../core/target.ts";

const HAPROXY_UNIT = "kkctl-haproxy.service";
const HAPROXY_CONFIG = "/etc/kkctl/haproxy.cfg";

// A unit of its own leaves the node's other uses of HAProxy alone.
const HAPROXY_UNIT_FILE = `[Unit]
Description=Balancer for the Kubernetes API servers
After=network.target
Before=kubelet.service
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/sbin/haproxy -db -f ${HAPROXY_CONFIG}
SuccessExitStatus=143
Restart=always
RestartSec=1
User=haproxy
AmbientCapabilities=CAP_NET_BIND_SERVICE

[Install]
WantedBy=multi-user.target
`;

/** What stands in front of the API servers, with the default filled in. */
export function balancerOf(plan: Plan): "none" | "haproxy" | "kube-vip" | "external" {
  const { type, address } = kubernetesOf(plan).loadBalancer;
  if (type) return type;
  if (address) return "external";
  return plan.spec.nodes.filter(isControlPlane).length > 1 ? distributionOf(plan).defaultBalancer : "none";
}

/** The port that API servers listen on. Only an outside balancer can put another in front of it. */
export function apiServerPort(plan: Plan): number {
  return (
    plan.distribution?.apiServerPort ?? (balancerOf(plan) === "external" ? DEFAULT_API_PORT : endpointOf(plan).port)
  );
}

/** The address that the endpoint's name resolves to on a node, or undefined if kkctl does not set one. */
export function endpointAddress(target: Target): string | undefined {
  const { plan, node } = target;
  const balancer = balancerOf(plan);
  if (isIP(endpointOf(plan).host)) return undefined;
  if (balancer === "external") return kubernetesOf(plan).loadBalancer.address;
  // A control plane's own API server holds the port that HAProxy would need.
  if (isControlPlane(node)) return addressOf(target, node);
  if (balancer === "kube-vip") return kubernetesOf(plan).loadBalancer.address;
  if (balancer === "haproxy") return "127.0.0.1";
  // A plan's only control plane has always joined before another may leave. Of several, some may be new.
  const staying = plan.spec.nodes.filter(isControlPlane);
  const controlPlane = staying.length === 1 ? staying[0] : clusterNodes(target).findLast(isControlPlane);
  return controlPlane && addressOf(target, controlPlane);
}

/** Steps that give a worker its own HAProxy in front of the API servers, if that is the plan's balancer. */
export function haproxySteps(target: Target): Step[] {
  if (balancerOf(target.plan) !== "haproxy" || isControlPlane(target.node)) return [];
  // Debian starts the package's own unit as it installs it.
  const idleUnits = hasFeature(target.facts, "idle-units") ? ["haproxy.service"] : [];
  return [
    step("packages:haproxy", { case: "packages", value: { packages: [{ name: "haproxy" }], idleUnits } }),
    fileStep(HAPROXY_CONFIG, haproxyConfig(target), { restart: [HAPROXY_UNIT] }),
    fileStep(`/etc/systemd/system/${HAPROXY_UNIT}`, HAPROXY_UNIT_FILE, { restart: [HAPROXY_UNIT] }),
    serviceStep(HAPROXY_UNIT, true),
  ];
}

// The check only asks whether a server is ready. Clients verify its certificate themselves.
function haproxyConfig(target: Target): string {
  const port = apiServerPort(target.plan);
  const servers = clusterNodes(target)
    .filter(isControlPlane)
    .map((node) => `  server ${node.name} ${formatHostPort({ host: addressOf(target, node), port })}\n`);
  return `global
  maxconn 2000

listen kubernetes-api
  bind 127.0.0.1:${port}
  mode tcp
  balance leastconn
  retries 3
  option redispatch 1
  option tcpka
  timeout connect 2s
  timeout check 5s
  timeout client 4h
  timeout server 4h
  option httpchk GET /readyz
  default-server check check-ssl verify none inter 2s fall 3 rise 1 on-marked-down shutdown-sessions
${servers.sort().join("")}`;
}
