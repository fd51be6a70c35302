import { create } from "@bufbuild/protobuf";
import { planFromInput } from "../../compile/load.ts";
import { documentOf, withSpec } from "../../plan/edit.ts";
import { registryNode } from "../../plan/model/nodes.ts";
import { entryFor, registryEntries } from "../../plan/model/registries.ts";
import { PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { parseRegistryAddress } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { parseArgument } from "../../shared/values/invalid-value.ts";
import type { LoadedPlan } from "../plan-files/read-plan.ts";
import type { Manifest } from "./format/manifest.ts";

/** The plan's registry settings that a bundle records for a later push. They include no secret. */
export function destinationOf({ plan, input }: LoadedPlan): Manifest["destination"] {
  const { registry, namespace, rewrite } = documentOf(input).spec.images ?? {};
  const parsed = plan.spec.images.registry;
  const entry = parsed && entryFor(registryEntries(plan.spec), parsed);
  if (registry === undefined || plan.spec.images.readOnly) return undefined;
  const { plainHTTP, skipVerify, address } = entry?.settings ?? {};
  return { registry, namespace, rewrite, plainHTTP: plainHTTP || entry?.host.scheme === "http", skipVerify, address };
}

/** Builds a minimal plan from the registry settings that a bundle has recorded. */
export function rememberedPlan({ plan: name, destination }: Manifest): LoadedPlan {
  const { registry, namespace, rewrite, ...settings } = destination ?? {};
  const registries =
    registry === undefined ? {} : { [formatHostPort(parseArgument(parseRegistryAddress, registry))]: settings };
  const document = JSON.stringify({
    metadata: { name },
    spec: { images: { registry, namespace, rewrite }, registries },
  });
  const input = create(PlanInputSchema, { document, file: "the bundle" });
  return { input, plan: planFromInput(input, { hostless: true }), folder: process.cwd() };
}

/** The plan with `--to` in place of its registry. */
export function redirected(loaded: LoadedPlan, to: string | undefined): LoadedPlan {
  if (to === undefined) return loaded;
  const { plan } = loaded;
  const registry = parseArgument(parseRegistryAddress, to);
  const elsewhere =
    registryNode(plan.spec) && formatHostPort(registry) !== formatHostPort(plan.spec.images.registry ?? registry);
  const nodes = plan.spec.nodes.map((node) =>
    elsewhere ? { ...node, roles: node.roles.filter((role) => role !== "registry") } : node,
  );
  return {
    ...loaded,
    plan: withSpec(plan, { ...plan.spec, nodes, images: { ...plan.spec.images, registry, readOnly: false } }),
  };
}
