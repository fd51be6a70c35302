import { K3S_AGENT_UNIT, K3S_DATA, K3S_SERVER_UNIT, K3S_SOCKET } from "../../../shared/k3s.ts";
import { flannel } from "../../addons/networks/flannel/index.ts";
import { noNetwork } from "../../addons/networks/none.ts";
import type { NetworkPlugin } from "../../core/addon.ts";
import type { ContainerRuntime } from "../../core/runtime.ts";
import { serviceStep } from "../../core/steps.ts";
import { containerd } from "../../runtimes/containerd/index.ts";

/** The containerd inside k3s, which k3s's own steps install and configure. */
export const k3sContainerd: ContainerRuntime = {
  ...containerd,
  socket: K3S_SOCKET,
  startsWithCluster: true,
  planProblems: () => [],
  nodeProblems: () => [],
  dataFolder: () => ({ path: K3S_DATA }),
  artifacts: () => [],
  openPublishers: () => [],
  steps: () => [],
  retainedSteps: () => [],
  importImage: (ref, image) => ({ case: "importedImage", value: { ref, image, k3s: true } }),
  isConfigured: ({ owned }) => [K3S_SERVER_UNIT, K3S_AGENT_UNIT].some((unit) => owned.includes(serviceStep(unit).id)),
  needsAppArmorParser: () => false,
  imageNameFault: () => undefined,
};

/** The Flannel inside k3s, with CNI programs of its own. It does to a node what the published one does. */
export const k3sFlannel: NetworkPlugin = {
  ...noNetwork,
  setUpBy: "distribution",
  makesNodesReady: true,
  interfaces: flannel.interfaces,
  leftovers: flannel.leftovers,
  takesNodeSubnets: () => true,
  tunnelPort: ({ k3s }) =>
    Object.keys({ ...k3s.serverConfig, ...k3s.agentConfig }).some((key) => key.startsWith("flannel-"))
      ? undefined
      : flannel.chart.tunnel.port,
  carrier: () => `UDP port ${flannel.chart.tunnel.port}, or what k3s's flannel-backend puts in its place,`,
};
