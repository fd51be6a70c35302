import { create } from "@bufbuild/protobuf";
import { plannedAddons, urlKey } from "../../compile/addons/planned.ts";
import type { PlannedAddon, ResolvedAddon } from "../../compile/core/addon.ts";
import { type Artifact, candidatesOf } from "../../compile/core/artifact.ts";
import type { Plan } from "../../compile/core/plan.ts";
import { pinOf } from "../../plan/pins.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { KkError } from "../../shared/errors.ts";
import { AgentService, InspectResponseSchema } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { type Blob, BlobSchema, type Change, type Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { PlanInput } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { canonicalJson } from "../../shared/json.ts";
import type { ImageRef } from "../../shared/registry/reference.ts";
import type { ArtifactSource } from "../../supply/artifact-source.ts";
import type { AgentClient } from "../agents/pool.ts";
import type { OperationContext, Recorded } from "../assess/context.ts";
import type { LoadedRevision, StoredPlan } from "../store/plan-store.ts";
import { type Baseline, placeOf } from "./baseline.ts";

/** Stands in for an agent that is asked what steps would change. */
export type Inspector = (node: string, steps: readonly Step[]) => { changes: Change[]; problems: Problem[] };

/** An address that is reserved for documentation. */
const UNKNOWN_ADDRESS = "192.0.2.1";

/**
 * Answers a plan's questions from a baseline alone. It holds no connection and no cache, so whatever the plan says, and
 * whatever checks are added, nothing is dialled, fetched, stored or run. It notes what it could not answer.
 */
export class Replay {
  /** The keys of downloads whose digests are not known, and the names of add-ons that were not fetched. */
  readonly unknownDownloads = new Set<string>();
  readonly unknownAddons = new Set<string>();
  imagesUnknown = false;
  readonly #baseline: Baseline;
  readonly #applied?: StoredPlan;

  /** `applied` is the stored plan without its secrets. */
  constructor(baseline: Baseline, applied: StoredPlan | undefined) {
    this.#baseline = baseline;
    this.#applied = applied;
  }

  context({ revision, signal }: Pick<OperationContext, "revision" | "signal">, inspector: Inspector): OperationContext {
    const artifacts: ArtifactSource = {
      resolve: async (artifact, plan) => this.#download(artifact, plan),
      addons: async (plan, provided) =>
        new Map(plannedAddons(plan).map((addon) => [addon.name, this.#addon(addon, plan, provided)])),
      fetch: refuse,
      cached: refuse,
      remembered: refuse,
      missing: refuse,
    };
    const recorded: Recorded = {
      addressOf: (host) => this.#addressOf(host),
      kubeadmImages: (plan) => this.#kubeadmImages(plan),
    };
    const agent: OperationContext["agent"] = async (plan, node) => {
      const answers = this.#baseline.answers.get(placeOf(plan, node));
      if (!answers) {
        throw new KkError({
          code: "unreachable",
          message: "the applied plan has no such node",
          remedy: "Ask an admin.",
        });
      }
      const inspect: AgentClient["inspect"] = async ({ steps }) =>
        create(InspectResponseSchema, inspector(node.name, steps as Step[]));
      return Object.assign(
        Object.fromEntries(AgentService.methods.map(({ localName }) => [localName, refuse])) as unknown as AgentClient,
        answers,
        { inspect },
      );
    };
    return { stored: this.#applied, revision, signal, note: () => {}, artifacts, recorded, agent };
  }

  #addressOf(host: string): string {
    const known = this.#applied?.plan.spec.nodes.find(({ address }) => address === host);
    return (known && this.#baseline.assessment?.resolved.addresses.get(known.name)) ?? UNKNOWN_ADDRESS;
  }

  #kubeadmImages(plan: Plan): readonly ImageRef[] | undefined {
    if (this.#hasSame(plan, ({ spec }) => [spec.kubernetes?.version, spec.downloads.baseURL])) {
      return this.#baseline.assessment?.resolved.kubeadmImages;
    }
    this.imagesUnknown = true;
    return undefined;
  }

  #download(artifact: Artifact, plan: Plan): Blob {
    const keys = candidatesOf(artifact).map(({ key }) => key);
    const sameServer = this.#hasSame(plan, ({ spec }) => [spec.downloads.baseURL, spec.downloads.kubekeyMirror]);
    const blobs = sameServer ? this.#baseline.assessment?.resolved.blobs : undefined;
    const digest = pinOf(plan, artifact.key) ?? blobs?.get(artifact.key)?.digest;
    if (digest) return create(BlobSchema, { digest });
    // The applied plan went on to a fallback, or did without.
    if (blobs && (keys.some((key) => blobs.has(key)) || this.#baseline.unobtainable.has(artifact.key))) {
      throw new KkError({ code: "download-failed", message: `${artifact.key} was not had`, remedy: "Ask an admin." });
    }
    for (const key of keys) this.unknownDownloads.add(key);
    return unknownBlob(artifact.key);
  }

  #addon(addon: PlannedAddon, plan: Plan, provided: PlanInput["provided"]): ResolvedAddon {
    const applied = this.#applied;
    const was = applied && plannedAddons(applied.plan).find(({ name }) => name === addon.name);
    const resolved = this.#baseline.assessment?.resolved.addons?.get(addon.name);
    if (was && resolved && this.#hasSameOrigin(addon, was, { plan, provided }, applied)) {
      this.imagesUnknown ||= renderingOf(addon, plan) !== renderingOf(was, applied.plan);
      return resolved;
    }
    this.unknownAddons.add(addon.name);
    this.imagesUnknown = true;
    const chart = addon.chart && { blob: unknownBlob(addon.chart.key), label: addon.chart.name, crds: [] };
    return { chart, manifests: [], images: resolved?.images ?? addon.pinnedImages ?? [] };
  }

  #hasSameOrigin(
    addon: PlannedAddon,
    was: PlannedAddon,
    { plan, provided }: { readonly plan: Plan; readonly provided: PlanInput["provided"] },
    applied: LoadedRevision,
  ): boolean {
    const originOf = ({ chart, manifests, configured }: PlannedAddon, { spec }: Plan): string =>
      canonicalJson([
        chart?.key,
        chart?.digest,
        manifests,
        configured && spec.kubernetes?.network,
        spec.downloads.baseURL,
        spec.downloads.kubekeyMirror,
      ]);
    const keys = [addon.chart?.key, ...addon.manifests.map(({ url }) => url && urlKey(url))];
    const known = this.#baseline.assessment?.resolved.blobs;
    const isSameFile = (key: string | undefined): boolean =>
      key === undefined ||
      (pinOf(plan, key) === pinOf(applied.plan, key) &&
        (!provided[key] || provided[key].digest === known?.get(key)?.digest));
    return originOf(addon, plan) === originOf(was, applied.plan) && keys.every(isSameFile);
  }

  #hasSame(plan: Plan, part: (of: Plan) => unknown): boolean {
    return this.#applied !== undefined && canonicalJson([part(plan)]) === canonicalJson([part(this.#applied.plan)]);
  }
}

/** All that a chart's images may depend on. */
function renderingOf({ chart, namespace }: PlannedAddon, plan: Plan): string {
  const { images, kubernetes, helm } = plan.spec;
  return canonicalJson([
    chart && [chart.values(plan, images), chart.apiVersions, namespace, kubernetes?.version, helm],
  ]);
}

function unknownBlob(key: string): Blob {
  return create(BlobSchema, { digest: digestOf(`unknown ${key}`) });
}

async function refuse(): Promise<never> {
  throw new KkError({ code: "not-allowed", message: "a planner's diff cannot do this", remedy: "Ask an admin." });
}
