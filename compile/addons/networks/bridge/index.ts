import { isIP } from "node:net";
import { podRangesHold } from "../../../../plan/checks/kubernetes.ts";
import type { Report } from "../../../../plan/mistakes.ts";
import { kubernetesOf } from "../../../../plan/model/cluster.ts";
import { isControlPlane } from "../../../../plan/model/nodes.ts";
import type { Spec } from "../../../../plan/schema/document.ts";
import type { PlanNode } from "../../../../plan/schema/nodes.ts";
import type { Step } from "../../../../shared/gen/kkctl/v1/step_pb.ts";
import { ROUTE_PROTOCOL } from "../../../../shared/product.ts";
import { type Cidr, formatCidr, parseCidr } from "../../../../shared/values/cidr.ts";
import type { NetworkPlugin } from "../../../core/addon.ts";
import { fileStep, serviceStep, step } from "../../../core/steps.ts";
import { addressesOf, clusterNodes, type Target } from "../../../core/target.ts";
import { BRIDGE_INTERFACES } from "../chart.ts";
import { takesNoAddonSettings } from "../checks.ts";
import { noNetwork } from "../none.ts";

const UNIT = "kkctl-pod-network.service";
const ROUTES = "/etc/kkctl/pod-routes";
const WATCH_UNIT = "kkctl-pod-network-watch.service";
const WATCH_SCRIPT = "/etc/kkctl/pod-network-watch.sh";
/** The built-in chains that jump to kkctl's, by table. */
const JUMPS = Object.entries({ nat: "POSTROUTING", filter: "FORWARD" });

/** A bridge on each node, a route to every other node's pods, and NAT only for traffic that leaves the pod range. */
export const bridge: NetworkPlugin = {
  ...noNetwork,
  setUpBy: "nodes",
  makesNodesReady: true,
  hasStaticRoutes: true,
  interfaces: BRIDGE_INTERFACES,
  leftovers: { links: ["cni0"], chainPrefixes: ["KKCTL-"], cniNetworks: ["kkctl"] },
  checks: [takesNoAddonSettings, everyNodeHasSubnet],
  nodeSteps: bridgeSteps,
  takesNodeSubnets: () => true,
};

const WATCH_UNIT_FILE = `[Unit]
Description=Keep the routes and NAT of the Kubernetes pod network
After=${UNIT}
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh ${WATCH_SCRIPT}
Restart=always
RestartSec=3

[Install]
WantedBy=multi-user.target
`;

function everyNodeHasSubnet({ kubernetes, nodes }: Spec, report: Report): void {
  const members = nodes.filter((node) => isControlPlane(node) || node.roles.includes("worker"));
  // A range with room for no node at all has been reported already.
  if (kubernetes && podRangesHold(1, kubernetes, () => {})) podRangesHold(members.length, kubernetes, report);
}

function bridgeSteps(target: Target): Step[] {
  const { network } = kubernetesOf(target.plan);
  const routes = clusterNodes(target)
    .filter(({ name }) => name !== target.node.name)
    .flatMap((peer) => routesTo(target, peer))
    .sort((a, b) => (a.destination < b.destination ? -1 : 1));
  const batch = routes.map(
    ({ destination, via }) => `route replace ${destination} via ${via} proto ${ROUTE_PROTOCOL}\n`,
  );
  return [
    fileStep("/etc/cni/net.d/10-kkctl-bridge.conflist", cniConfig(subnetsOf(target, target.node))),
    ...network.podCIDR.map((range) =>
      fileStep(rulesPath(range), firewallRules(range, network.serviceCIDR), { restart: [UNIT] }),
    ),
    fileStep(ROUTES, batch.join("")),
    fileStep(`/etc/systemd/system/${UNIT}`, unitFile(network.podCIDR), { restart: [UNIT] }),
    step("routes", { case: "routes", value: { routes } }),
    serviceStep(UNIT, true),
    // The watcher comes last, so that it is the first to stop when these leave the node.
    fileStep(WATCH_SCRIPT, watchScript(network.podCIDR), { restart: [WATCH_UNIT] }),
    fileStep(`/etc/systemd/system/${WATCH_UNIT}`, WATCH_UNIT_FILE, { restart: [WATCH_UNIT] }),
    serviceStep(WATCH_UNIT, true),
  ];
}

function subnetsOf({ resolved }: Target, node: PlanNode): Cidr[] {
  return (resolved.podSubnets.get(node.name) ?? []).map(parseCidr);
}

function routesTo(target: Target, peer: PlanNode): { destination: string; via: string }[] {
  return subnetsOf(target, peer).flatMap((subnet) => {
    const via = addressesOf(target, peer).find((address) => isIP(address) === subnet.family);
    return via ? [{ destination: formatCidr(subnet), via }] : [];
  });
}

function cniConfig(subnets: readonly Cidr[]): string {
  const ipam = { type: "host-local", ranges: subnets.map((subnet) => [{ subnet: formatCidr(subnet) }]) };
  const plugins = [
    { type: "bridge", bridge: "cni0", isDefaultGateway: true, hairpinMode: true, ipam },
    { type: "portmap", capabilities: { portMappings: true } },
  ];
  // 0.4.0 is the newest version that the plugins of every supported distribution know.
  return `${JSON.stringify({ cniVersion: "0.4.0", name: "kkctl", plugins }, undefined, 2)}\n`;
}

function rulesPath({ family }: Cidr): string {
  return `/etc/kkctl/pod-ipv${family}.rules`;
}

// The ACCEPT rules matter where something else, such as Docker, has set the chain's policy to DROP.
// The REJECT rule keeps a connection to a service that kube-proxy has yet to set up from hanging (CoreDNS's, for 30 s).
function firewallRules(range: Cidr, serviceRanges: readonly Cidr[]): string {
  const pods = formatCidr(range);
  const unserved = serviceRanges
    .filter(({ family }) => family === range.family)
    .map((services) => `-A KKCTL-FORWARD -s ${pods} -d ${formatCidr(services)} -j REJECT\n`);
  return `*nat
:KKCTL-POSTROUTING - [0:0]
-A KKCTL-POSTROUTING -s ${pods} ! -d ${pods} -j MASQUERADE
COMMIT
*filter
:KKCTL-FORWARD - [0:0]
${unserved.join("")}-A KKCTL-FORWARD -s ${pods} -j ACCEPT
-A KKCTL-FORWARD -d ${pods} -j ACCEPT
COMMIT
`;
}

function iptablesOf({ family }: Cidr): string {
  return family === 4 ? "iptables" : "ip6tables";
}

function jumpCommands(range: Cidr): { check: string; add: string }[] {
  return JUMPS.map(([table, chain]) => {
    const rule = (verb: string): string => `${iptablesOf(range)} -w -t ${table} ${verb} ${chain} -j KKCTL-${chain}`;
    return { check: rule("-C"), add: rule("-A") };
  });
}

// Older systemd refuses Restart= on a oneshot unit, so the work is done in ExecStartPre.
// PartOf brings the routes back when a network manager restarts and flushes them.
function unitFile(ranges: readonly Cidr[]): string {
  const commands = ranges.flatMap((range) => {
    const jumps = jumpCommands(range).map(({ check, add }) => `/bin/sh -c '${check} 2>/dev/null || ${add}'`);
    return [`/usr/bin/env ${iptablesOf(range)}-restore -w --noflush ${rulesPath(range)}`, ...jumps];
  });
  return `[Unit]
Description=Routes and NAT for the Kubernetes pod network
Wants=network-online.target
After=network-online.target systemd-networkd.service NetworkManager.service firewalld.service
PartOf=systemd-networkd.service NetworkManager.service firewalld.service
StartLimitIntervalSec=0

[Service]
${commands.map((command) => `ExecStartPre=${command}\n`).join("")}ExecStartPre=/usr/bin/env ip -force -batch ${ROUTES}
ExecStart=/bin/true
RemainAfterExit=yes
Restart=on-failure
RestartSec=3

[Install]
WantedBy=multi-user.target
`;
}

// The kernel silently drops routes when their link loses its address, but the return of the subnet's route is an event.
// A flush of iptables causes no event, so the script polls for that.
function watchScript(ranges: readonly Cidr[]): string {
  const listings = ranges.map(({ family }) => `ip -${family} route show proto ${ROUTE_PROTOCOL};`);
  const checks = ranges.flatMap(jumpCommands).map(({ check }) => check);
  return `# Puts back the pod network's routes and rules when a network manager or a firewall has removed them.

has_routes() {
  [ "$({ ${listings.join(" ")} } | wc -l)" -ge "$(wc -l <${ROUTES})" ]
}

mend_routes() {
  has_routes && return
  sleep 1 # Whatever removes them may not have finished.
  has_routes && return
  if ip -force -batch ${ROUTES} 2>/dev/null; then echo "put the routes back"; else echo "cannot put the routes back yet"; fi
}

has_rules() {
  ${checks.join(" &&\n    ")}
}

mend_rules() {
  has_rules >/dev/null 2>&1 && return
  # Without the bridge there are no pods, as after a reset.
  [ -e /sys/class/net/cni0 ] && systemctl restart ${UNIT} && echo "put the rules back"
}

{
  ip -oneline monitor route &
  while echo tick; do sleep 10; done
} | while read -r event; do
  case $event in
    tick) mend_routes; mend_rules ;;
    *" dev veth"*) ;;
    *) mend_routes ;;
  esac
done
`;
}
