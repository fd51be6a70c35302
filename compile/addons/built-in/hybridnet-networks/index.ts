import { each, eachRepeat } from "../../../../plan/checks/check.ts";
import type { FieldPath, Report } from "../../../../plan/mistakes.ts";
import type { HybridnetNetwork } from "../../../../plan/schema/built-in-addons.ts";
import type { Spec } from "../../../../plan/schema/document.ts";
import type { KubernetesSpec } from "../../../../plan/schema/kubernetes.ts";
import { type Cidr, containsAddress, formatCidr } from "../../../../shared/values/cidr.ts";
import type { BuiltInAddon, PlannedAddon } from "../../../core/addon.ts";
import { addonOfObjects } from "../../own-objects.ts";
import { nameIsFree } from "../names.ts";

type Network = KubernetesSpec["network"];
type Subnet = HybridnetNetwork["subnets"][number];

const NAME = "hybridnet-networks";
const FIELD = ["kubernetes", "network", "hybridnet"];
const API_VERSION = "networking.alibaba.com/v1";
/** The name and the VXLAN identifier that the chart gives its first network. */
const INIT = { name: "init", netID: 4 };
/** Hybridnet refuses a subnet with more bits for addresses. */
const MOST_HOST_BITS = 16;

/** The networks from which Hybridnet gives pods their addresses. They follow its chart, which defines their kinds. */
export function hybridnetNetworks({ kubernetes }: Spec): BuiltInAddon | undefined {
  if (kubernetes?.network.plugin !== "hybridnet" && !kubernetes?.network.hybridnet) return undefined;
  return {
    checks: [nameIsFree(NAME, FIELD.join(".")), pluginIsHybridnet, podsGetAddresses, networksFitTypes, subnetsAreSound],
    planned: (spec) => (spec.kubernetes?.network.plugin === "hybridnet" ? [plannedNetworks(spec.kubernetes)] : []),
    leftovers: {},
  };
}

function plannedNetworks({ network, readyTimeout: timeout }: KubernetesSpec): PlannedAddon {
  const networks = [...(hasInit(network) ? [initNetwork(network)] : []), ...listedIn(network)];
  return addonOfObjects({ name: NAME, namespace: "kube-system", field: FIELD, timeout, isNetwork: true }, [
    ...networks.map(networkObject),
    ...networks.flatMap((parent) => parent.subnets.map((subnet) => subnetObject(subnet, parent))),
  ]);
}

function hasInit({ hybridnet }: Network): boolean {
  return hybridnet?.init ?? true;
}

function listedIn(network: Network | undefined): HybridnetNetwork[] {
  return network?.hybridnet?.networks ?? [];
}

function initNetwork({ podCIDR }: Network): HybridnetNetwork {
  const subnets = podCIDR.map((cidr, index) => {
    const name = index === 0 ? INIT.name : `${INIT.name}-ipv${cidr.family}`;
    return { name, cidr, reservedIPs: [], excludeIPs: [] };
  });
  return { ...INIT, type: "Overlay", nodeSelector: {}, subnets };
}

function networkObject({ name, type, mode, netID, nodeSelector }: HybridnetNetwork): object {
  const spec = { type, mode, netID, nodeSelector: type === "Underlay" ? nodeSelector : undefined };
  return { apiVersion: API_VERSION, kind: "Network", metadata: { name }, spec };
}

function subnetObject({ name, netID, cidr, ...addresses }: Subnet, parent: HybridnetNetwork): object {
  const range = { version: String(cidr.family), cidr: formatCidr(cidr), ...addresses };
  const config = parent.type === "Overlay" ? { autoNatOutgoing: true } : undefined;
  const spec = { network: parent.name, netID, range, config };
  return { apiVersion: API_VERSION, kind: "Subnet", metadata: { name }, spec };
}

function pluginIsHybridnet({ kubernetes }: Spec, report: Report): void {
  const plugin = kubernetes?.network.plugin;
  if (plugin === "hybridnet") return;
  report(FIELD, `these settings are Hybridnet's, and the plugin is ${plugin}`, "Take them out.");
}

function podsGetAddresses({ kubernetes }: Spec, report: Report): void {
  if (kubernetes?.network.plugin !== "hybridnet") return;
  const { network } = kubernetes;
  if (network.values.init !== undefined) {
    const remedy = "Use podCIDR, or set network.hybridnet.init to false and list the networks there.";
    report(["kubernetes", "network", "values", "init"], "kkctl makes Hybridnet's first network itself", remedy);
  }
  for (const range of hasInit(network) ? network.podCIDR : []) {
    requireSmall(range, ["kubernetes", "network", "podCIDR"], report);
  }
  const type = String(network.values.defaultNetworkType ?? "Overlay");
  const networks = [...(hasInit(network) ? [initNetwork(network)] : []), ...listedIn(network)];
  if (networks.some((one) => one.type.toLowerCase() === type.toLowerCase() && one.subnets.length > 0)) return;
  const message = `pods get their addresses from a network of type ${type}, and no such network has a subnet`;
  report(FIELD, message, "List one under `networks`, or change network.values.defaultNetworkType.");
}

function networksFitTypes({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes) return;
  const networks = listedIn(kubernetes.network);
  const at = (index: number, field: string): FieldPath => [...FIELD, "networks", index, field];
  const firstOverlay = hasInit(kubernetes.network) ? -1 : networks.findIndex(({ type }) => type === "Overlay");
  each(networks, ({ type, netID, nodeSelector }, index) => {
    const selects = Object.keys(nodeSelector).length > 0;
    if (selects !== (type === "Underlay")) {
      const message = `a network of type ${type} ${selects ? "takes no" : "needs a"} nodeSelector`;
      report(at(index, "nodeSelector"), message, selects ? "Take it out." : "Give the labels of its nodes.");
    }
    if (type !== "Overlay") return;
    if (netID === undefined) report(at(index, "netID"), "an overlay network needs a netID", "Give one such as 4.");
    if (index === firstOverlay) return;
    report(at(index, "type"), "Hybridnet allows one overlay network", "Keep one. `init` is one, unless it is false.");
  });
  eachRepeat(
    networks,
    ({ name }) => name,
    ({ name }, index) => report(at(index, "name"), `two networks are named ${name}`, "Rename one."),
  );
}

function subnetsAreSound({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes) return;
  const { network } = kubernetes;
  const taken = new Set(hasInit(network) ? initNetwork(network).subnets.map(({ name }) => name) : []);
  each(listedIn(network), (parent, index) => {
    if (hasInit(network) && parent.name === INIT.name) {
      report([...FIELD, "networks", index, "name"], "two networks are named init", "Rename this, or turn `init` off.");
    }
    each(parent.subnets, ({ name, cidr, gateway, start, end }, position) => {
      const at = (field: string): FieldPath => [...FIELD, "networks", index, "subnets", position, field];
      if (taken.has(name)) report(at("name"), `two subnets are named ${name}`, "Rename one.");
      taken.add(name);
      if (!start && !end) requireSmall(cidr, at("cidr"), report);
      for (const [field, address] of Object.entries({ gateway, start, end })) {
        if (!address || containsAddress(cidr, address)) continue;
        report(at(field), `${address} is not in ${formatCidr(cidr)}`, "Mend one of the two.");
      }
    });
  });
}

function requireSmall(range: Cidr, field: FieldPath, report: Report): void {
  const shortest = (range.family === 4 ? 32 : 128) - MOST_HOST_BITS;
  if (range.prefix >= shortest) return;
  report(
    field,
    `${formatCidr(range)} is too large for a subnet of Hybridnet`,
    `Use a /${shortest} or a smaller range.`,
  );
}
