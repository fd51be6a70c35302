import pLimit from "p-limit";
import { type ConnectOptions, type CoordinatorClient, withCoordinator } from "../../../client/connect.ts";
import { KkError, problemsOn } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { describeCertificate, isSignedBy } from "../../../shared/tls/credentials.ts";
import { readPlan } from "../../../supply/plan-files/read-plan.ts";
import { withLogins } from "../../install/logins.ts";
import { certificateIn, runInstaller } from "../../install/probe.ts";
import type { RootShell } from "../../install/shell.ts";
import { chosen } from "../../options.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

export type UninstallFlags = ConnectOptions & OutputOptions;

const AT_ONCE = 16;

export async function uninstall(path: string, names: readonly string[], flags: UninstallFlags): Promise<void> {
  const { plan } = await readPlan(path, { needs: ["ssh"] });
  const nodes = chosen(plan.spec.nodes, names, ({ name }) => name);
  const uninstalled: string[] = [];
  const problems: Problem[] = [];
  await withCoordinator(flags, (client) =>
    withLogins(plan, (logins) =>
      pLimit(AT_ONCE).map(nodes, (node) =>
        logins
          .asRoot(node, (shell) => removeAgent(client, shell))
          .then(
            () => uninstalled.push(node.name),
            (caught: unknown) => problems.push(...problemsOn(node.name, caught)),
          ),
      ),
    ),
  );
  const text = uninstalled.sort().map((name) => `${name}: has no agent now\n`);
  report(flags, { text: text.join(""), json: { uninstalled }, problems });
}

async function removeAgent(client: CoordinatorClient, shell: RootShell): Promise<void> {
  const certificate = certificateIn(await runInstaller(shell, "look at the host", "survey"));
  if (certificate) {
    const { identity, label, issuer } = describeCertificate(certificate);
    if (!isSignedBy(certificate, client.caPem)) {
      const message = `the host's agent is enrolled as ${label} under another CA, "${issuer}"`;
      const remedy = "Use that coordinator, or see docs/guides/agent-upkeep.md to remove it by hand.";
      throw new KkError({ code: "agent-foreign", message, remedy });
    }
    await client.access.retireAgent({ id: identity?.name });
  }
  await runInstaller(shell, "remove the agent", "uninstall");
}
