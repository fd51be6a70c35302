import { clone, create } from "@bufbuild/protobuf";
import type { Plan } from "../../compile/core/plan.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { memoised } from "../../shared/collections.ts";
import { GetFactsResponseSchema } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { ApplyOptionsSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { ArtifactSource } from "../../supply/artifact-source.ts";
import { addressOf } from "../agents/directory.ts";
import type { AgentClient } from "../agents/pool.ts";
import { type Assessment, assess } from "../assess/assess.ts";
import type { OperationContext } from "../assess/context.ts";
import { surveyFleet } from "../assess/fleet.ts";
import type { LoadedRevision } from "../store/plan-store.ts";

/** What one agent said of its node, to be given again whatever is asked. */
export type Answers = Partial<Pick<AgentClient, "getFacts" | "describeNode" | "describeCluster">>;

/** The fleet as it compares with the applied plan, which an admin chose. It is all that a planner's diff can know. */
export interface Baseline {
  /** By `placeOf`. */
  readonly answers: ReadonlyMap<string, Answers>;
  /** The downloads that could not be had, by key. */
  readonly unobtainable: ReadonlySet<string>;
  readonly assessment?: Assessment;
}

export const NO_BASELINE: Baseline = { answers: new Map(), unobtainable: new Set() };

export function placeOf(plan: Plan, node: PlanNode): string {
  return JSON.stringify(addressOf(plan, node));
}

/** Compares the nodes with the applied plan, as a repair would, and keeps what they say. */
export async function takeBaseline(applied: LoadedRevision, context: OperationContext): Promise<Baseline> {
  const answers = new Map<string, Answers>();
  const unobtainable = new Set<string>();
  const agent: OperationContext["agent"] = async (plan, node) =>
    recording(
      await context.agent(plan, node),
      memoised(answers, placeOf(plan, node), () => ({})),
    );
  const resolve: ArtifactSource["resolve"] = (artifact, ...rest) =>
    context.artifacts.resolve(artifact, ...rest).catch((caught: unknown) => {
      unobtainable.add(artifact.key);
      throw caught;
    });
  const assessment = await assessWhole(applied, { ...context, agent, artifacts: { ...context.artifacts, resolve } });
  return { answers, unobtainable, assessment };
}

/** Assesses a plan on all its nodes that answer, and runs no other check. */
export async function assessWhole({ plan, input }: LoadedRevision, context: OperationContext): Promise<Assessment> {
  const options = create(ApplyOptionsSchema, { skipUnreachable: true });
  const fleet = await surveyFleet(plan, options, context);
  return assess({ plan: fleet.plan, input, options }, fleet, context);
}

function recording(agent: AgentClient, answers: Answers): AgentClient {
  return {
    ...agent,
    getFacts(request, options) {
      const taken = agent.getFacts(request, options).then((answer) => ({ answer, at: Date.now() }));
      const again = async (): ReturnType<AgentClient["getFacts"]> => {
        const { answer, at } = await taken;
        const copy = clone(GetFactsResponseSchema, answer);
        // The node's clock has gone on meanwhile.
        if (copy.facts?.host) copy.facts.host.clockUnixMs += BigInt(Date.now() - at);
        return copy;
      };
      answers.getFacts = again;
      return again();
    },
    describeNode(request, options) {
      const answer = agent.describeNode(request, options);
      answers.describeNode = () => answer;
      return answer;
    },
    describeCluster(request, options) {
      const answer = agent.describeCluster(request, options);
      answers.describeCluster = () => answer;
      return answer;
    },
  };
}
