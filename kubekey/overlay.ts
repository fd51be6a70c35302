import { valueAtDotted } from "../compile/addons/networks/chart.ts";
import { type Lines, locateField, mistake, sourceAt } from "../plan/mistakes.ts";
import { isRecord } from "../plan/read/schema-form.ts";
import { shape } from "../plan/read/shape.ts";
import { planDocument } from "../plan/schema/document.ts";
import type { Problem } from "../shared/gen/kkctl/v1/common_pb.ts";
import type { Document } from "./documents.ts";
import { type Converted, overlaid } from "./draft.ts";

/** Merges part of a plan over an imported one. Nodes merge by name, and any other list replaces. */
export function overlay(below: Converted, { file, tree }: Document, mistakes: Problem[]): Converted {
  const lines: Lines = {};
  const over = shape(tree, planDocument, [], {
    lines,
    unread: true,
    report: (path, message, remedy) => mistakes.push(mistake(locateField({ file, lines }, path), message, remedy)),
  });
  const nodes = nodesOf(below.document);
  const positions = new Map(nodes.map((node, index) => [nameOf(node), index]));
  const moved = nodesOf(over).map((node) => {
    const index = positions.get(nameOf(node)) ?? nodes.length;
    nodes[index] = overlaid(nodes[index], node);
    return index;
  });
  const origins = { ...below.origins };
  for (const [written, line] of Object.entries(lines)) {
    const field = written.replace(/^spec\.nodes\[(\d+)\]/, (_, index) => `spec.nodes[${moved[Number(index)]}]`);
    origins[field] = sourceAt(file, line, written);
  }
  const merged = overlaid(withoutReplacedPlugin(below.document, over), over);
  const document = moved.length > 0 ? overlaid(merged, { spec: { nodes } }) : merged;
  return { ...below, document, origins };
}

/** What an overlay gives as `network.installFrom`. Its mistakes are reported when it is merged. */
export function pluginFormOf({ kind, tree }: Document): unknown {
  if (kind !== "plan") return undefined;
  const over = shape(tree, planDocument, [], { lines: {}, unread: true, report: () => undefined });
  return valueAtDotted(Object(over), "spec.kubernetes.network.installFrom");
}

/** Drops the plugin's form, version and values if the overlay chooses another plugin, to which they mean nothing. */
function withoutReplacedPlugin(document: unknown, over: unknown): unknown {
  const pluginOf = (plan: unknown): unknown => valueAtDotted(Object(plan), "spec.kubernetes.network.plugin");
  if (pluginOf(over) === undefined || pluginOf(over) === pluginOf(document)) return document;
  const copy = structuredClone(document);
  const network = valueAtDotted(Object(copy), "spec.kubernetes.network");
  if (isRecord(network)) for (const key of ["installFrom", "version", "values"]) delete network[key];
  return copy;
}

function nodesOf(document: unknown): unknown[] {
  const nodes = isRecord(document) && isRecord(document.spec) ? document.spec.nodes : undefined;
  return Array.isArray(nodes) ? [...nodes] : [];
}

function nameOf(node: unknown): unknown {
  return isRecord(node) ? node.name : undefined;
}
