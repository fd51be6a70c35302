import { lookup } from "node:dns/promises";
import { isIP } from "node:net";
import { create } from "@bufbuild/protobuf";
import { allocatePodSubnets } from "../../compile/cluster/pod-subnets.ts";
import { type Artifact, candidatesOf, isPlaceholder } from "../../compile/core/artifact.ts";
import type { Plan } from "../../compile/core/plan.ts";
import type { Resolved, Surveyed } from "../../compile/core/target.ts";
import { bundledKubeadmImages } from "../../compile/images/planned.ts";
import { nodeArtifacts } from "../../compile/node.ts";
import { inCluster, servesCluster } from "../../plan/model/nodes.ts";
import { permitted, pinProblems, unlessMismatch } from "../../plan/pins.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { lastOfEach, memoised } from "../../shared/collections.ts";
import { allOrProblems, KkError, messageOf, toKkError } from "../../shared/errors.ts";
import { type Blob, BlobSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { PlanInput } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Facts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { ImageRef } from "../../shared/registry/reference.ts";
import { archOf } from "../../shared/values/arch.ts";
import { withoutPrefix } from "../../shared/values/cidr.ts";
import { formatVersion } from "../../shared/values/version.ts";
import { listKubeadmImages } from "../../supply/downloads/kubeadm-images.ts";
import { plannedSeal } from "./backup-seal.ts";
import type { OperationContext, Recorded } from "./context.ts";
import { factsByName } from "./survey.ts";

const LOCAL_ONLY = /^(127\.|169\.254\.|::1$|fe80:)/;

export interface Resolution {
  readonly resolved: Resolved;
  /** What the coordinator must download if a node needs it. */
  readonly published: readonly Artifact[];
}

/** kubeadm's image lists by source of downloads and binary digest, so that a coordinator runs each kubeadm once. */
const kubeadmImageLists = new WeakMap<OperationContext["artifacts"], Map<string, ImageRef[]>>();

/** Does the I/O that compiling depends on: it finds addresses, digests, add-ons and kubeadm's images. */
export async function resolve(
  plan: Plan,
  input: PlanInput,
  nodes: { readonly found: readonly Surveyed[]; readonly leaving: readonly Surveyed[]; readonly etcdSeed?: Surveyed },
  context: OperationContext,
): Promise<Resolution> {
  const everyone = [...nodes.found, ...nodes.leaving];
  const facts = factsByName(everyone);
  const departing = nodes.leaving.filter((left) => inCluster(left.plan, left.node)).map(({ node }) => node);
  const provided = providedBy(input);
  const keysOf = (artifact: Artifact): string[] => candidatesOf(artifact).map(({ key }) => key);
  const wanted = lastOfEach(nodes.found.flatMap(nodeArtifacts), (artifact) => keysOf(artifact).join());
  for (const choices of wanted.map(candidatesOf)) {
    const allowed = permitted(plan, choices);
    for (const choice of choices) if (!allowed.includes(choice)) delete provided[choice.key];
  }
  const lacking = wanted.filter((artifact) => !keysOf(artifact).some((key) => provided[key]));

  const members = [...plan.spec.nodes.filter((node) => servesCluster(plan, node)), ...departing];
  const addresses = await allOrProblems(
    members.map(
      async (node) => [node.name, await internalAddress(plan, node, facts.get(node.name), context.recorded)] as const,
    ),
  );
  const located = (await allOrProblems(lacking.map((artifact) => locate(artifact, plan, context)))).flat();
  const published = lastOfEach(located, ({ artifact }) => artifact.key).map(({ artifact }) => artifact);
  const checksums = located.map(({ artifact, blob }) => [artifact.key, blob] as const);
  const sent = wanted.flatMap((artifact) => keysOf(artifact).find((key) => provided[key]) ?? []);
  const unaccepted = [
    ...sent.flatMap((key) =>
      pinProblems(plan, key, provided[key]?.digest ?? "", "in the downloads folder or a bundle"),
    ),
    ...checksums.flatMap(([key, blob]) =>
      isPlaceholder(key, blob) ? [] : pinProblems(plan, key, blob.digest, "served"),
    ),
  ];
  if (unaccepted.length > 0) throw new KkError(unaccepted);
  const addons = await context.artifacts.addons(plan, provided, context.signal);
  // A step stays the same whether or not the size is known yet.
  const blobs = [...Object.entries(provided), ...checksums].map(([key, { digest }]): [string, Blob] => [
    key,
    create(BlobSchema, { digest }),
  ]);
  // What a node remembers counts where the coordinator's state was lost.
  const remembered = everyone.flatMap(({ node, facts: { membership } }) =>
    membership?.podSubnets.length ? [[node.name, membership.podSubnets] as const] : [],
  );
  const backedUp = (context.recovery?.backup.plan?.podSubnets ?? []).map(
    ({ node, subnets }) => [node, subnets] as const,
  );
  const podSubnets = allocatePodSubnets(
    plan,
    new Map([...backedUp, ...remembered, ...(context.stored?.podSubnets ?? [])]),
  );
  const resolved = {
    addresses: new Map(addresses),
    hostAddresses: new Map([...facts].map(([name, { host }]) => [name, host?.addresses ?? []])),
    podSubnets,
    departing,
    etcdSeed: nodes.etcdSeed?.node,
    addons,
    blobs: new Map(blobs),
    bundle: input.bundle,
    backupSeal: await plannedSeal({ plan, input, podSubnets }),
  };
  const kubeadmImages =
    bundledKubeadmImages(plan, input.bundle) ??
    (await kubeadmImagesOf(plan, { published, blobs: resolved.blobs }, context));
  return { resolved: { ...resolved, kubeadmImages }, published };
}

/** Finds the first candidate whose checksum can be had. An optional artifact that has none gives nothing. */
async function locate(
  wanted: Artifact,
  plan: Plan,
  context: OperationContext,
): Promise<{ artifact: Artifact; blob: Blob }[]> {
  const ask = (artifact: Artifact): Promise<Blob> => context.artifacts.resolve(artifact, plan, context.signal);
  const [best = wanted, ...others] = permitted(plan, candidatesOf(wanted));
  const first = ask(best);
  for (const artifact of [best, ...others]) {
    const blob = await (artifact === best ? first : ask(artifact)).catch(unlessMismatch);
    context.signal.throwIfAborted();
    if (blob && !isPlaceholder(artifact.key, blob)) return [{ artifact, blob }];
  }
  if (!wanted.optional) return [{ artifact: best, blob: await first }];
  context.note(`going on without ${wanted.key}, which the downloads do not give`);
  return [];
}

/** What kkctl has sent the coordinator, by artifact key. */
export function providedBy({ bundle, provided }: PlanInput): Record<string, Blob> {
  return { ...bundle?.downloads, ...provided };
}

/** The IP address that other nodes use for a node. */
export async function internalAddress(
  plan: Plan,
  node: PlanNode,
  facts: Facts | undefined,
  recorded?: Recorded,
): Promise<string> {
  if (node.internalAddress) return node.internalAddress;
  const unknown = (reason: string): KkError =>
    new KkError({
      code: "unreachable",
      message: `the address that other nodes should use for ${node.name} is not known: ${reason}`,
      remedy: "Give the node an internalAddress.",
      nodes: [node.name],
      source: plan.locate("nodes", plan.spec.nodes.indexOf(node), "address"),
    });
  const family = plan.spec.kubernetes?.network.podCIDR[0]?.family;
  const lookUp = async (host: string): Promise<string> =>
    recorded ? recorded.addressOf(host) : (await lookup(host, { family })).address;
  const address = isIP(node.address)
    ? node.address
    : await lookUp(node.address).catch((caught: unknown) => Promise.reject(unknown(messageOf(caught))));
  if (!LOCAL_ONLY.test(address)) return address;
  const own = (facts?.host?.addresses ?? [])
    .map(withoutPrefix)
    .find((candidate) => isIP(candidate) === family && !LOCAL_ONLY.test(candidate));
  if (own) return own;
  throw unknown("it has only loopback addresses");
}

/** kubeadm's own image list, if this machine can run the nodes' kubeadm. Undefined means to use the built-in table. */
export async function kubeadmImagesOf(
  plan: Plan,
  { published, blobs }: { published: readonly Artifact[]; blobs: ReadonlyMap<string, Blob> },
  context: OperationContext,
): Promise<readonly ImageRef[] | undefined> {
  const { kubernetes } = plan.spec;
  const { artifacts, signal } = context;
  if (!kubernetes) return undefined;
  if (context.recorded) return context.recorded.kubeadmImages(plan);
  // Earlier bundles may have brought the kubeadm of other releases, which the plan's pins do not cover.
  const ending = `/${formatVersion(kubernetes.version)}/bin/${process.platform}/${archOf(process.arch)}/kubeadm`;
  const [key, blob] = [...blobs].find(([name]) => name.endsWith(ending)) ?? [];
  if (!key || !blob) return undefined;
  if (!isPlaceholder(key, blob) && pinProblems(plan, key, blob.digest, "").length > 0) return undefined;
  const artifact = published.find((candidate) => candidate.key === key);
  const known = memoised(kubeadmImageLists, artifacts, () => new Map<string, ImageRef[]>());
  if (known.has(blob.digest)) return known.get(blob.digest);
  try {
    // kubeadm is fetched now and not later, so that the first apply and the second use the same list.
    const path = await (artifact ? artifacts.fetch(artifact, blob, plan, signal) : artifacts.cached(blob));
    if (path !== undefined) known.set(blob.digest, await listKubeadmImages(path, kubernetes.version, signal));
    return known.get(blob.digest);
  } catch (caught) {
    signal.throwIfAborted();
    if (toKkError(caught).code === "digest-mismatch") throw caught;
    context.note(`using the built-in image list, as kubeadm gave none: ${messageOf(caught).split("\n")[0]}`);
    return undefined;
  }
}
