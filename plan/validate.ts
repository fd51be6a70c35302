import * as z from "zod";
import { KkError } from "../shared/errors.ts";
import type { Problem } from "../shared/gen/kkctl/v1/common_pb.ts";
import type { Check } from "./checks/check.ts";
import { checks } from "./checks/index.ts";
import { checkWithPools } from "./checks/pools.ts";
import { withSpec } from "./edit.ts";
import { LIMITS } from "./limits.ts";
import { type Lines, locateField, mistake, type Places, type Report, sourceAt } from "./mistakes.ts";
import { withPoolTaints } from "./model/pools.ts";
import type { ValidPlan } from "./plan.ts";
import { salvage, unlessBroken } from "./read/salvage.ts";
import { shape } from "./read/shape.ts";
import type { Tree } from "./read/tree.ts";
import { type PlanDocument, planDocument } from "./schema/document.ts";
import { node } from "./schema/nodes.ts";

export interface ValidateOptions {
  /** Accepts a plan with no nodes, for commands that touch no host. */
  readonly hostless?: boolean;
  /** Rules that need the compiler. They run in the same pass, so that all mistakes are reported at once. */
  readonly moreChecks?: readonly Check[];
}

/** A valid plan, with the JSON that it was parsed from. */
export interface ParsedPlan<Kind = ValidPlan> {
  readonly plan: Kind;
  readonly document: PlanDocument;
  readonly places: Places;
}

/** Where a tree came from. If it has `lines`, they replace the tree's own. */
export interface Origin extends Partial<Places> {
  readonly file: string;
  /** The files that the plan names are not read yet. */
  readonly unread?: boolean;
  /** Mistakes that were found while the file was read. */
  readonly problems?: readonly Problem[];
}

const hostlessDocument = planDocument.extend({
  spec: planDocument.shape.spec.extend({ nodes: z.array(node).default([]) }),
});

/** Turns a tree into a valid plan. It throws every mistake at once, in the order of the file. */
export function validate(tree: Tree, origin: Origin, { hostless, moreChecks = [] }: ValidateOptions = {}): ParsedPlan {
  const schema = hostless ? hostlessDocument : planDocument;
  const treeLines: Lines = { "": tree.line };
  const treeOrigins = tree.origin && { "": tree.origin };
  const { file, lines = treeLines, origins = treeOrigins, unread } = origin;
  const places = { file, lines, origins };
  const problems = [...(origin.problems ?? [])];
  let unlisted = 0;
  const report: Report = (path, message, remedy) => {
    if (problems.length < LIMITS.problems) problems.push(mistake(locateField(places, path), message, remedy));
    else unlisted++;
  };

  const document = shape(tree, schema, [], { lines: treeLines, origins: treeOrigins, report, unread });
  const parsed = salvage(schema, document, [], report) as z.output<typeof planDocument>;
  const reportInSpec: Report = (path, ...advice) => report(["spec", ...path], ...advice);
  if (typeof parsed === "object")
    unlessBroken(() => checkWithPools([...checks, ...moreChecks], parsed.spec, reportInSpec));

  const files = [file, ...problems.map(({ source }) => source?.file)];
  const fileOrder = ({ source }: Problem): number => files.indexOf(source?.file);
  problems.sort((a, b) => fileOrder(a) - fileOrder(b) || (a.source?.line ?? 0) - (b.source?.line ?? 0));
  if (unlisted > 0) problems.push(mistake(sourceAt(file, 0), `${unlisted} more mistakes`, "Mend these first."));
  if (problems.length > 0) throw new KkError(problems);
  const locate: ValidPlan["locate"] = (...path) => locateField(places, ["spec", ...path]);
  const plan = withSpec({ name: parsed.metadata.name, locate }, withPoolTaints(parsed.spec));
  return { plan, document: document as PlanDocument, places };
}
