import { createSocket } from "node:dgram";
import { Resolver } from "node:dns/promises";
import { once } from "node:events";
import { connect, createServer, isIPv6 } from "node:net";
import { networkInterfaces } from "node:os";
import { json, text } from "node:stream/consumers";
import { messageOf, systemCode } from "../../../shared/errors.ts";
import { poll } from "../../../shared/poll.ts";

/** The port of a check pod and of their Service, for TCP and UDP. Only pods listen on it, and no node does. */
export const CHECK_PORT = 7443;

const ANSWER_MS = 1500;
const NOBODY = 65534;
/** Enough for the Service to choose a pod on another node at least once. */
const SERVICE_TRIES = 10;

/** One node's check pod. */
export interface CheckPod {
  readonly node: string;
  readonly addresses: readonly string[];
  readonly mtu: number;
}

/** What a check pod must reach. */
export interface Destinations {
  readonly own: CheckPod;
  readonly peers: readonly CheckPod[];
  readonly services: readonly string[];
  readonly dns: { readonly server: string; readonly name: string; readonly answer: string };
}

/** Traffic that did not get through. `peer` is the node at the far end, where there is one. */
export interface Loss {
  readonly path: "pod" | "mtu" | "node" | "service" | "dns";
  readonly address: string;
  readonly detail: string;
  readonly peer?: string;
}

/** The command that runs in a check pod's network. It names its node over TCP, and echoes UDP. */
export async function answerCommand(node: string): Promise<void> {
  process.setgid?.(NOBODY);
  process.setuid?.(NOBODY);
  createServer((socket) => socket.on("error", () => {}).end(node)).listen(CHECK_PORT);
  for (const address of podAddresses()) {
    const socket = createSocket(isIPv6(address) ? "udp6" : "udp4").bind(CHECK_PORT, address);
    socket.on("message", (bytes, from) => socket.send(bytes, from.port, from.address, () => {}));
  }
  // This process would otherwise keep the network namespace of a pod that is gone.
  for await (const _ of poll({ intervalMs: 500 })) if (podAddresses().length === 0) process.exit(0);
}

/** The command that sends from a check pod's network. It reads `Destinations`, and prints the losses. */
export async function probeCommand(): Promise<void> {
  const { own, peers, services, dns } = (await json(process.stdin)) as Destinations;
  const between = await lossesOf(peers, (address, peer) => podLoss(address, peer, own.mtu));
  // A Service and DNS cross the same paths, so their failures would only repeat these with less precision.
  const rest = between.length > 0 ? [] : [...services.map((ip) => serviceLoss(ip, own, peers)), dnsLoss(dns)];
  process.stdout.write(JSON.stringify([...between, ...(await Promise.all(rest)).flat()]));
}

/** What this process cannot reach of these pods. */
export function nodeLosses(pods: readonly CheckPod[]): Promise<Loss[]> {
  return lossesOf(pods, (address, { node }) => greet(address, node).then(() => [], lost("node", address, node)));
}

/** Asks the cluster's DNS for a name, and throws unless the answer is right. */
export async function askDns({ server, name, answer }: Destinations["dns"]): Promise<void> {
  // Each attempt has a new socket, or conntrack would keep sending the query where the first one was lost.
  const resolver = new Resolver({ timeout: 700, tries: 1 });
  resolver.setServers([server]);
  const answers = await (isIPv6(answer) ? resolver.resolve6(name) : resolver.resolve4(name));
  if (!answers.includes(answer)) throw new Error(`${name} is ${answers.join(", ")}, not ${answer}`);
}

async function lossesOf(
  pods: readonly CheckPod[],
  reach: (address: string, pod: CheckPod) => Promise<Loss[]>,
): Promise<Loss[]> {
  return (await Promise.all(pods.flatMap((pod) => pod.addresses.map((address) => reach(address, pod))))).flat();
}

async function podLoss(address: string, { node }: CheckPod, mtu: number): Promise<Loss[]> {
  const small = await Promise.all([greet(address, node), echo(address, 1)]).then(() => [], lost("pod", address, node));
  if (small.length > 0) return small;
  const headerBytes = isIPv6(address) ? 48 : 28;
  return echo(address, mtu - headerBytes).then(
    () => [],
    () => [{ path: "mtu", address, peer: node, detail: `packets of ${mtu} bytes are lost, though small ones arrive` }],
  );
}

async function serviceLoss(address: string, own: CheckPod, peers: readonly CheckPod[]): Promise<Loss[]> {
  const crossing = Array.from({ length: SERVICE_TRIES }, async () => {
    if ((await nodeBehind(address)) === own.node && peers.length > 0) throw new Error("only its own pod answers");
  });
  return Promise.any(crossing).then(
    () => [],
    ({ errors }: AggregateError) => lost("service", address)(errors.at(-1)),
  );
}

function dnsLoss(dns: Destinations["dns"]): Promise<Loss[]> {
  return askDns(dns).then(() => [], lost("dns", dns.server));
}

function lost(path: Loss["path"], address: string, peer?: string): (caught: unknown) => Loss[] {
  return (caught) => {
    const isSilence = systemCode(caught) === "ABORT_ERR";
    return [{ path, address, peer, detail: isSilence ? "no answer" : messageOf(caught) }];
  };
}

function nodeBehind(host: string): Promise<string> {
  return text(connect({ host, port: CHECK_PORT, signal: AbortSignal.timeout(ANSWER_MS) }));
}

async function greet(address: string, node: string): Promise<void> {
  if ((await nodeBehind(address)) !== node) throw new Error("something else has that address");
}

/** Uses UDP, since TCP's segments may be merged, or cut to a size that a router asks for. */
async function echo(address: string, bytes: number): Promise<void> {
  const socket = createSocket(isIPv6(address) ? "udp6" : "udp4");
  try {
    socket.connect(CHECK_PORT, address, () => socket.send(Buffer.alloc(bytes)));
    await once(socket, "message", { signal: AbortSignal.timeout(ANSWER_MS) });
  } finally {
    socket.close();
  }
}

function podAddresses(): string[] {
  const entries = Object.values(networkInterfaces()).flatMap((ofInterface = []) => ofInterface);
  return entries.filter(({ internal, scopeid }) => !internal && !scopeid).map(({ address }) => address);
}
