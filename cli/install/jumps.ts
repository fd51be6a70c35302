import { create } from "@bufbuild/protobuf";
import type { CoordinatorClient } from "../../client/connect.ts";
import type { Plan } from "../../compile/core/plan.ts";
import { textOf } from "../../plan/schema/fields.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { type Jump, JumpSchema, type JumpTarget, JumpTargetSchema } from "../../shared/gen/kkctl/v1/access_pb.ts";
import type { JumpSettings, SshLogins } from "./logins.ts";

/** Tells the coordinator which of these nodes lie behind which bastion, once kkctl itself has logged in to each. */
export async function shareJumps(client: CoordinatorClient, plan: Plan, nodes: readonly PlanNode[]): Promise<void> {
  const direct: JumpTarget[] = [];
  const groups = new Map<JumpSettings, JumpTarget[]>();
  for (const node of nodes) {
    const jump = node.address === "localhost" ? undefined : (node.ssh?.jump ?? plan.spec.ssh.jump);
    if (jump && !groups.has(jump)) groups.set(jump, []);
    ((jump && groups.get(jump)) ?? direct).push(targetOf(plan, node));
  }
  const describeAll = (logins: SshLogins): Promise<Jump[]> =>
    Promise.all([...groups].map(([jump, targets]) => describe(logins, jump, targets)));
  const jumps = groups.size === 0 ? [] : await (await import("./logins.ts")).withLogins(plan, describeAll);
  await client.access.setJumps({ plan: plan.name, jumps, direct });
}

async function describe(logins: SshLogins, jump: JumpSettings, targets: JumpTarget[]): Promise<Jump> {
  const { host, port = 22, user = "root", key, passphrase, password } = jump;
  return create(JumpSchema, {
    host,
    port,
    user,
    key: key && textOf(key),
    passphrase: passphrase && textOf(passphrase),
    password: password && textOf(password),
    agentSocket: process.env.SSH_AUTH_SOCK,
    hostKey: (await logins.bastion(jump)).hostKey,
    targets,
  });
}

function targetOf(plan: Plan, { name, address, agentPort }: PlanNode): JumpTarget {
  return create(JumpTargetSchema, { name, host: address, port: agentPort ?? plan.spec.agent.port });
}
