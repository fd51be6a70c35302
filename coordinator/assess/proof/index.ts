import type { Target } from "../../../compile/core/target.ts";
import { secretsOf } from "../../../plan/secrets.ts";
import { problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { createRedactor, redactProblem } from "../../../shared/redact.ts";
import type { OperationContext } from "../context.ts";
import { type Asked, askNodes } from "./ask.ts";
import { findingsOf, problemsOf } from "./verdict.ts";

/** Has each node ask, over its own network, for every image that it will need. It changes nothing. */
export async function proveRegistries(targets: readonly Target[], context: OperationContext): Promise<Problem[]> {
  return judge(await askNodes(targets, context));
}

/** Turns the nodes' answers into problems, with secrets redacted. */
export function judge(asked: readonly Asked[]): Problem[] {
  if (!asked[0]) return [];
  const { plan } = asked[0].target;
  const findings = asked.flatMap(({ target, routes, answers }) =>
    answers.flatMap(({ question, result }) => findingsOf(target.node.name, routes, question, result)),
  );
  const redact = createRedactor(secretsOf(plan));
  return [...problemsOf(plan, findings), ...asked.flatMap((node) => [...node.problems, ...unreadableNames(node)])]
    .map((found) => redactProblem(found, redact))
    .map((found) => (plan.spec.preflight.ignore.includes(found.code) ? { ...found, warning: true } : found));
}

function unreadableNames({ target, answers }: Asked): Problem[] {
  const { plan, node } = target;
  for (const { image } of answers.map(({ question }) => question)) {
    const fault = image && plan.runtime.imageNameFault(target, image.ref);
    if (fault)
      return [
        problem({
          code: "host-unsupported",
          ...fault,
          nodes: [node.name],
          source: image.field && plan.locate(...image.field),
        }),
      ];
  }
  return [];
}
