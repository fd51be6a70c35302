import { nodesInScope } from "../../plan/model/nodes.ts";
import { KkError } from "../../shared/errors.ts";
import { EXEC_LIMITS } from "../../shared/exec.ts";
import type { ExecRequest } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import type { Placement, PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { PlanStore } from "../store/plan-store.ts";

const MOST_ID_CHARACTERS = 128;

/** Refuses a request that is out of bounds, or that does not say in exactly one way where to run. */
export function checkExecRequest({ nodes, limit, all, argv, timeoutSeconds, parallel, requestId }: ExecRequest): void {
  const refuseIf = (isWrong: boolean, message: string, remedy: string): void => {
    if (isWrong) throw new KkError({ code: "usage", message, remedy });
  };
  const ways = [nodes.length > 0, limit.length > 0, all].filter(Boolean).length;
  refuseIf(ways === 0, "no node is chosen", "Name the nodes, or choose them with --limit or --all.");
  refuseIf(
    ways > 1,
    "the nodes are chosen in more than one way",
    "Give only names, only --limit or only --all. --limit takes names too, as in --limit w1,role=etcd.",
  );
  refuseIf(!argv[0], "no program is given", "Put the program and its arguments after --.");
  refuseIf(argv.join("").includes("\0"), "an argument has a NUL character", "Leave it out.");
  refuseIf(
    Buffer.byteLength(argv.join(" ")) > EXEC_LIMITS.argvBytes,
    `the arguments are longer than ${EXEC_LIMITS.argvBytes / 1024} KiB`,
    "Put a long script in the plan's `files`, and run that.",
  );
  refuseIf(
    timeoutSeconds < 1 || timeoutSeconds > EXEC_LIMITS.timeoutSeconds,
    "the time-out is not between a second and a day",
    "Start longer work as a unit, with systemd-run.",
  );
  refuseIf(
    parallel < 1 || parallel > EXEC_LIMITS.parallel,
    `the program cannot run on ${parallel} nodes at once`,
    `Choose from 1 to ${EXEC_LIMITS.parallel}.`,
  );
  refuseIf(
    requestId === "" || requestId.length > MOST_ID_CHARACTERS,
    `the request needs an id of up to ${MOST_ID_CHARACTERS} characters`,
    "Use a new UUID.",
  );
}

/** The nodes that a request chooses, each once, in the order in which they start. */
export async function chosenNodes(plans: PlanStore, record: PlanRecord, request: ExecRequest): Promise<Placement[]> {
  if (request.all) return record.nodes;
  if (request.limit.length === 0) return [...new Set(request.nodes)].map((name) => namedNode(record, name));
  const { plan } = await plans.load(record, record.head);
  const matching = new Set(nodesInScope(plan, request.limit).map(({ name }) => name));
  return record.nodes.filter(({ name }) => matching.has(name));
}

export function namedNode(record: PlanRecord, name: string): Placement {
  const node = record.nodes.find((candidate) => candidate.name === name);
  if (node) return node;
  const message = `the plan ${record.name} has no node named ${JSON.stringify(name)}`;
  const remedy = name.includes("=") ? "To choose nodes by a role or a label, use --limit." : "See `kkctl status`.";
  throw new KkError({ code: "not-found", message, remedy });
}
