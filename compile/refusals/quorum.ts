import { runsEtcd } from "../../plan/model/etcd.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { PlannedTask } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import type { Surveyed } from "../core/target.ts";

/** What a run does to one member of etcd. */
interface Move {
  readonly kind: "join" | "restart" | "leave";
  readonly node: string;
}

const MEND = "Mend that member first: see its log, and check that port 2380 is open between the members.";

/** What the tasks do to the members of etcd, in the order of the run. */
export function etcdChangesOf(tasks: readonly PlannedTask[], nodes: readonly Surveyed[]): Move[] {
  const stacked = new Set(nodes.filter(({ plan, node }) => runsEtcd(plan, node)).map(({ node }) => node.name));
  return tasks.flatMap(({ node, steps }) =>
    steps.flatMap(({ kind }): Move[] => {
      if (kind.case === "quorumCheck") return [{ kind: "restart", node }];
      if (kind.case === "etcdJoin") return [{ kind: "join", node }];
      if (kind.case === "kubeadmJoin" || kind.case === "k3sEnter")
        return stacked.has(node) ? [{ kind: "join", node }] : [];
      const leaves = kind.case === "k3sForget" || (kind.case === "forgetNode" && kind.value.etcd);
      return leaves ? [{ kind: "leave", node: kind.value.node }] : [];
    }),
  );
}

/** Simulates the moves on etcd as it is now, and refuses the first that etcd cannot take. */
export function quorumProblems(moves: readonly Move[], members: readonly Surveyed[]): Problem[] {
  const refuse = (message: string, remedy: string, nodes: string[]): Problem[] => [
    problem({ code: "no-quorum", message, remedy, nodes }),
  ];
  const voters = members.map(({ facts }) => facts.kubernetes?.etcd?.voters ?? []).find(({ length }) => length > 0);
  if (!voters) {
    // A restart may be what mends etcd. Members whose agents do not answer may still have a quorum.
    const names = members.map(({ node }) => node.name);
    const planned = members[0]?.plan.spec.nodes.filter((node) => members[0] && runsEtcd(members[0].plan, node)) ?? [];
    const move = moves.find(({ kind }) => kind !== "restart");
    if (!move || names.length === 0 || names.length < planned.length / 2) return [];
    const remedy = "Bring most of its members back first. If they are lost for good, restore from a backup.";
    return refuse(`etcd has no quorum, so ${move.node} cannot ${move.kind}`, remedy, names);
  }

  // A member that never started has no name, and is taken out when its node joins again.
  const health = new Map(voters.filter(({ name }) => name).map(({ name, healthy }) => [name, healthy]));
  const owing = new Set(members.filter(({ facts }) => facts.debt).map(({ node }) => node.name));
  for (const { kind, node } of moves) {
    if (kind !== "join" && !health.has(node)) continue;
    const down = [...health.keys()].filter((name) => name !== node && !health.get(name));
    const others = health.size - Number(health.has(node));
    const [serving, without] = [others - down.length, `${down.join(", ")} cannot serve`];
    if (kind === "leave") {
      if (down.length > 0 && serving <= others / 2)
        return refuse(`etcd would have no quorum without ${node}, as ${without}`, leaveRemedy(down), down);
      health.delete(node);
    } else if (kind === "join") {
      if (down.length > 0) return refuse(`etcd takes no new member while ${without}`, leaveRemedy(down), down);
      health.set(node, true);
    } else if (!health.get(node)) {
      // An earlier run left this member down, and this one finishes that work.
      if (owing.has(node)) health.set(node, true);
    } else if (down.length > 0 && serving <= health.size / 2) {
      const remedy = `${MEND} If this plan mends it, apply the plan with --limit ${down.join(",")} first.`;
      return refuse(`etcd would have no quorum while ${node} restarts, as ${without}`, remedy, down);
    }
  }
  return [];
}

function leaveRemedy(down: readonly string[]): string {
  const flags = down.map((name) => `--remove-node ${name}`).join(" ");
  return `${MEND} If it is lost, first take it alone out of the plan, and apply with ${flags}.`;
}
