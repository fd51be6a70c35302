import { create } from "@bufbuild/protobuf";
import { hasFailure } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { ApplyOptions, PlanInput } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { type PlannedTask, TaskGraphSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { applyTasks } from "../compile/graph/apply.ts";
import { failureBudget } from "../compile/graph/waves.ts";
import { situationOf } from "../compile/graph/work.ts";
import { servesCluster } from "../compile/target.ts";
import { planFromInput } from "../plan/index.ts";
import type { Plan } from "../plan/plan.ts";
import { allOrProblems } from "./all-or-problems.ts";
import { type Assessment, assess } from "./assess.ts";
import { type Fleet, surveyFleet } from "./fleet.ts";
import type { OperationContext, Prepared } from "./operation.ts";
import { controlPlaneRefusals, unroutedJoins } from "./partial-runs.ts";
import { preflight } from "./preflight/index.ts";
import { notStarted } from "./prepared.ts";
import { proveRegistries } from "./proof/index.ts";
import { refusals } from "./refusals.ts";
import { asWarnings, factsByName } from "./survey.ts";

/** Looks at every node before changing any, and gives either all the reasons not to start or the work to do. */
export async function prepareApply(
  input: PlanInput,
  options: ApplyOptions,
  context: OperationContext,
): Promise<Prepared> {
  const plan = planFromInput(input);
  const problems = refusals(plan, context.stored, options);
  if (hasFailure(problems)) return notStarted(problems);

  const fleet = await surveyFleet(plan, options, context);
  problems.push(...fleet.problems, ...absenceProblems(fleet, options));
  if (hasFailure(fleet.problems) || (fleet.inScope.length === 0 && hasFailure(problems))) return notStarted(problems);

  const assessment = await assess({ plan: fleet.plan, input, options, summariesOnly: true }, fleet, context);
  const { works, sponsor, resolved, secrets } = assessment;
  const targets = works.map(({ target }) => target);
  fleet.advanceClocks();
  // An image that the bundles lack is reported as that, and not sought at its publisher.
  const pulling = assessment.problems.some(({ code }) => code === "bundle-incomplete") ? [] : targets;
  const checks = await Promise.all([preflight(targets, context), proveRegistries(pulling, context)]);
  problems.push(...assessment.problems, ...checks.flat());
  problems.push(...controlPlaneRefusals(fleet, works, options.skipUnreachable));
  problems.push(...unroutedJoins(fleet, context.stored?.settled));
  if (hasFailure(problems)) return notStarted(problems);

  const dead = fleet.dead.filter((left) => servesCluster(left.plan, left.node)).map(({ node }) => node);
  const { leaving } = fleet;
  const etcdElder = fleet.etcdElder && { ...fleet.etcdElder, resolved };
  const tasks = applyTasks({
    revision: context.revision,
    works,
    sponsor,
    etcdElder,
    leaving,
    dead,
    purge: options.purge,
    addons: assessment.addons,
    nodesOnly: context.nodesOnly,
  });
  await download(plan, tasks, assessment, context);

  const { rollout } = plan.spec;
  const changing = works.filter((work) => situationOf(work) === "changing").length;
  const policy = { maxFailures: failureBudget(rollout, changing), rollBack: rollout.onFailure === "rollback" };
  return {
    problems,
    graph: create(TaskGraphSchema, { tasks, secrets, ...policy }),
    facts: factsByName([...fleet.found, ...leaving]),
    podSubnets: resolved.podSubnets,
    skipped: fleet.down.map(({ node }) => node.name),
    excluded: fleet.excluded.map(({ name }) => name),
    removed: [...leaving, ...fleet.dead].map(({ node }) => node.name),
  };
}

function absenceProblems({ down, dead }: Fleet, { skipUnreachable }: ApplyOptions): Problem[] {
  const stops = down
    .flatMap(({ problems }) => problems)
    .map((found) => ({ ...found, remedy: `${found.remedy} To go on without it, add --skip-unreachable.` }));
  return [
    ...(skipUnreachable ? asWarnings(down, "It is left behind. Apply again when it is back.") : stops),
    ...asWarnings(dead, "It is removed without being cleaned. Wipe the host before it comes back."),
  ];
}

/** Every binary that a task needs is in the cache before the first task starts. */
async function download(
  plan: Plan,
  tasks: readonly PlannedTask[],
  { published, resolved }: Assessment,
  context: OperationContext,
): Promise<void> {
  const needed = new Set(tasks.flatMap(({ blobs }) => blobs.map(({ digest }) => digest)));
  await allOrProblems(
    published.map(async (artifact) => {
      const blob = resolved.blobs.get(artifact.key);
      if (!blob || !needed.has(blob.digest)) return;
      context.note(`getting ${artifact.key}`);
      await context.artifacts.fetch(artifact, blob, plan, context.signal);
    }),
  );
}
