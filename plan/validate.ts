import { z } from "zod";
import { KkError } from "../shared/errors.ts";
import type { Problem } from "../shared/gen/kkctl/v1/common_pb.ts";
import { checks } from "./checks/index.ts";
import { LIMITS } from "./limits.ts";
import { type Lines, locateField, mistake, type Places, type Report, sourceAt } from "./mistakes.ts";
import type { Plan } from "./plan.ts";
import { salvage, unlessBroken } from "./read/salvage.ts";
import { shape } from "./read/shape.ts";
import type { Tree } from "./read/tree.ts";
import { type PlanDocument, planDocument } from "./schema/document.ts";
import { node } from "./schema/nodes.ts";

export interface ValidateOptions {
  /** For commands that touch no host: a plan with no nodes is accepted. */
  readonly hostless?: boolean;
}

/** A valid plan, with the JSON that it was parsed from. */
export interface ParsedPlan {
  readonly plan: Plan;
  readonly document: PlanDocument;
  readonly places: Places;
}

/** Lines that are given stand in place of the tree's own. */
interface Origin extends Partial<Places> {
  readonly file: string;
  /** The files that the plan names are not read yet. */
  readonly unread?: boolean;
  /** Found while reading. */
  readonly problems?: readonly Problem[];
}

const hostlessDocument = planDocument.extend({
  spec: planDocument.shape.spec.extend({ nodes: z.array(node).default([]) }),
});

/** Throws every mistake at once, in the order of the file. */
export function validate(tree: Tree, origin: Origin, { hostless }: ValidateOptions = {}): ParsedPlan {
  const schema = hostless ? hostlessDocument : planDocument;
  const treeLines: Lines = { "": tree.line };
  const { file, lines = treeLines, origins, unread } = origin;
  const places = { file, lines, origins };
  const problems = [...(origin.problems ?? [])];
  let unlisted = 0;
  const report: Report = (path, message, remedy) => {
    if (problems.length < LIMITS.problems) problems.push(mistake(locateField(places, path), message, remedy));
    else unlisted++;
  };

  const document = shape(tree, schema, [], { lines: treeLines, report, unread });
  const parsed = salvage(schema, document, [], report) as z.output<typeof planDocument>;
  const reportInSpec: Report = (path, ...advice) => report(["spec", ...path], ...advice);
  if (typeof parsed === "object") for (const check of checks) unlessBroken(() => check(parsed.spec, reportInSpec));

  problems.sort((a, b) => (a.source?.line ?? 0) - (b.source?.line ?? 0));
  if (unlisted > 0) problems.push(mistake(sourceAt(file, 0), `${unlisted} more mistakes`, "Mend these first."));
  if (problems.length > 0) throw new KkError(problems);
  const plan: Plan = {
    name: parsed.metadata.name,
    spec: parsed.spec,
    locate: (...path) => locateField(places, ["spec", ...path]),
  };
  return { plan, document: document as PlanDocument, places };
}
