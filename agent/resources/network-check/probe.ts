import { KkError } from "../../../shared/errors.ts";
import type { CheckResponder, NetworkProbe } from "../../../shared/gen/kkctl/v1/network_steps_pb.ts";
import { poll } from "../../../shared/poll.ts";
import { absenceOf } from "../../../shared/task-inputs.ts";
import { someOf } from "../../../shared/words.ts";
import type { ReadContext } from "../../host/host.ts";
import { containerPid, runningContainers } from "../../system/cri/pods.ts";
import { interfacesIn } from "../../system/interfaces.ts";
import { trySystemctl } from "../../system/systemd.ts";
import { type ActContext, type Action, required } from "../resource.ts";
import { CHECK_NAME, PODS_OUTPUT, type StartedPods } from "./pods.ts";
import { recordOutcome } from "./record.ts";
import { type CheckPod, type Destinations, type Loss, nodeLosses } from "./traffic.ts";

const UNIT = `${CHECK_NAME}.service`;
const PROBE_TIMEOUT_MS = 120_000;

/** A check pod, with the process by which its own node enters its network. */
type EnteredPod = CheckPod & { readonly pid: number };

/**
 * The action that makes the node's check pod answer. That pod has only the sandbox image, which every node has, so the
 * agent runs its own code in the pod's network.
 */
export const checkResponder: Action<CheckResponder> = {
  readOnly: true,
  guard: async () => ({ summary: "answer in the network check's pod" }),

  async run({ node, socket, lifetimeSeconds }, context) {
    const { host, signal } = context;
    const { prefix } = inputOf<StartedPods>(PODS_OUTPUT, context);
    const containers = await runningContainers("kube-system", { signal, socket });
    const container = containers.find(({ pod }) => pod.startsWith(prefix));
    const pid = container && (await containerPid(container.id, { signal, socket }));
    if (!pid) {
      const message = "the network check's pod has stopped";
      throw new KkError({ code: "pod-network-failed", message, remedy: "See what ends pods there, and apply again." });
    }
    const own = (await interfacesIn(context, inNetworkOf(pid))).find(({ addresses }) => addresses.length > 0);
    const { addresses, mtu } = required(own, "a pod that has an address");
    await trySystemctl(["stop", UNIT], context);
    const unit = [`--unit=${UNIT}`, "--collect", `--property=RuntimeMaxSec=${lifetimeSeconds}`];
    await host.run(["systemd-run", ...unit, ...agentIn(pid, "check-answer"), `--node=${node}`], { signal });
    context.output(outputOf(node), JSON.stringify({ node, addresses, mtu, pid } satisfies EnteredPod));
  },
};

/** The check that traffic from this node and its pod arrives. A failure stays on record until a later check passes. */
export const networkProbe: Action<NetworkProbe> = {
  readOnly: true,
  guard: async () => ({ summary: "check the pod network" }),

  async run(spec, context) {
    const { host, signal, log } = context;
    const own = inputOf<EnteredPod>(outputOf(required(spec.own, "its node").name), context);
    const peers = spec.peers.filter(({ name }) => !(absenceOf(name) in context.inputs));
    const destinations = {
      own,
      peers: peers.map(({ name }) => inputOf<CheckPod>(outputOf(name), context)),
      services: inputOf<StartedPods>(PODS_OUTPUT, context).services,
      dns: { server: spec.dnsServer, name: spec.dnsName, answer: spec.dnsAnswer },
    };
    let said = "";
    for await (const { isLast } of poll({ intervalMs: 200, timeoutMs: spec.timeoutSeconds * 1000, signal })) {
      const [first, ...others] = await lossesFrom(own.pid, destinations, context);
      if (!first) return;
      const failure = explain(first, others, spec);
      if (failure.message !== said) log(`waiting for the pod network: ${failure.message}`);
      said = failure.message;
      if (!isLast) continue;
      await recordOutcome(host, { failure });
      throw new KkError({ code: "pod-network-failed", ...failure });
    }
  },
};

/** What fails between pods comes first, as it is the likely cause of the rest. */
async function lossesFrom(pid: number, destinations: Destinations, { host, signal }: ReadContext): Promise<Loss[]> {
  const options = { input: JSON.stringify(destinations), signal, timeoutMs: PROBE_TIMEOUT_MS };
  const [fromPod, fromNode] = await Promise.all([
    host.run(agentIn(pid, "check-probe"), options),
    nodeLosses([destinations.own, ...destinations.peers]),
  ]);
  const all = [...(JSON.parse(fromPod.stdout) as Loss[]), ...fromNode];
  return [...all.filter(({ peer }) => peer), ...all.filter(({ peer }) => !peer)];
}

function explain(
  { path, address, detail, peer }: Loss,
  others: readonly Loss[],
  { own, peers, carrier }: NetworkProbe,
): { message: string; remedy: string } {
  const here = own?.name;
  const alike = [...new Set(others.flatMap((loss) => (loss.path === path && loss.peer !== peer && loss.peer) || []))];
  const more = alike.length > 0 ? `. The same goes for ${someOf(alike)}` : "";
  const pair = `${here} (${own?.address}) and ${peer} (${peers.find(({ name }) => name === peer)?.address})`;
  const open = `Let ${carrier} pass both ways between ${pair}, in the nodes' firewalls and in any between them. If it does, see the log of the network plugin on both nodes.`;
  const proxy = `See the log of kube-proxy on ${here}, or of what stands in for it.`;
  const [what, remedy] = {
    pod: [`a pod on ${here} cannot reach a pod on ${peer} at ${address}`, open],
    mtu: [
      `a pod on ${here} cannot use its whole MTU with a pod on ${peer}`,
      `Lower the network plugin's MTU, or raise that of the path between ${pair}.`,
    ],
    node: [
      `${here} itself cannot reach a pod on ${peer} at ${address}`,
      peer === here ? `Let the pod range through the firewall of ${here}, and see the network plugin's log.` : open,
    ],
    service: [`a pod on ${here} cannot reach a Service at ${address}`, proxy],
    dns: [
      `a pod on ${here} gets no answer from cluster DNS at ${address}`,
      "See `kubectl -n kube-system get pods`: CoreDNS must be running, and no policy may keep port 53 from it.",
    ],
  }[path];
  return { message: `${what}: ${detail}${more}`, remedy: `${remedy} Then apply again.` };
}

function outputOf(node: string): string {
  return `${PODS_OUTPUT}/${node}`;
}

function inputOf<Value>(name: string, { inputs }: ActContext): Value {
  return JSON.parse(required(inputs[name], `the output ${name}`)) as Value;
}

function inNetworkOf(pid: number): string[] {
  return ["nsenter", `--net=/proc/${pid}/ns/net`];
}

function agentIn(pid: number, command: string): string[] {
  return [...inNetworkOf(pid), process.execPath, import.meta.filename, command];
}
