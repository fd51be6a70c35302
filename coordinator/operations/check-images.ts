import { create } from "@bufbuild/protobuf";
import { pullsImages } from "../../plan/model/nodes.ts";
import { secretsOf } from "../../plan/secrets.ts";
import {
  ApplyOptionsSchema,
  type CheckImagesResponse,
  CheckImagesResponseSchema,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { createRedactor } from "../../shared/redact.ts";
import { storedName } from "../../shared/registry/reference.ts";
import type { OperationContext } from "../assess/context.ts";
import { surveyFleet } from "../assess/fleet.ts";
import { askNodes } from "../assess/proof/ask.ts";
import { judge } from "../assess/proof/index.ts";
import { withoutSecrets } from "../assess/proof/verdict.ts";
import { resolve } from "../assess/resolve.ts";
import type { LoadedRevision } from "../store/plan-store.ts";

const UNCHECKED = "It was not checked. `kkctl apply` gives a new node its agent, and --limit leaves a node out.";

/** Runs only the registry proof. An image that a node has already must still be pullable. */
export async function checkImages(
  { plan, input }: LoadedRevision,
  limit: string[],
  context: OperationContext,
): Promise<CheckImagesResponse> {
  const fleet = await surveyFleet(plan, create(ApplyOptionsSchema, { limit }), context);
  const absent = fleet.down
    .filter(({ node }) => pullsImages(plan, node))
    .flatMap(({ problems }) => problems.map((found) => ({ ...found, remedy: `${found.remedy} ${UNCHECKED}` })));
  if (!fleet.inScope.some(({ node }) => pullsImages(plan, node)))
    return create(CheckImagesResponseSchema, { problems: absent });

  const { resolved } = await resolve(fleet.plan, input, fleet, context);
  const targets = fleet.inScope.map((surveyed) => ({ ...surveyed, resolved }));
  const asked = await askNodes(targets, context, { afresh: true });
  const lacking = asked.map((node) => ({
    ...node,
    answers: node.answers.map(({ question, result }) => ({ question, result: { ...result, present: false } })),
  }));
  const redact = createRedactor(secretsOf(plan));
  const nodes = asked
    .filter(({ problems }) => problems.length === 0)
    .map(({ target, answers, bundled }) => ({
      node: target.node.name,
      images: [
        ...answers
          .filter(({ question }) => question.image)
          .map(({ question, result }) => ({ ref: question.probe.image, result: withoutSecrets(result, redact) })),
        ...bundled.map(({ ref }) => ({ ref: storedName(ref) })),
      ],
    }));
  return create(CheckImagesResponseSchema, { nodes, problems: [...judge(lacking), ...absent] });
}
