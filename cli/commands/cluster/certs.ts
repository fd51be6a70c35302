import { withCoordinator } from "../../../client/connect.ts";
import { problem } from "../../../shared/errors.ts";
import { formatTable } from "../../output/format.ts";
import { report } from "../../output/problems.ts";
import { type FollowOptions, startAndFollow } from "../../runs/follow.ts";
import { daysUntil, expiryProblems } from "../../status/certificate-expiry.ts";

export interface CertsFlags extends FollowOptions {
  readonly plan?: string;
}

export async function check(flags: CertsFlags): Promise<void> {
  const { nodes } = await withCoordinator(flags, (client) => client.getStatus({ plan: flags.plan }));
  const certificates = nodes.flatMap(({ name: node, facts }) =>
    Object.entries(facts?.kubernetes?.certificateExpiries ?? {}).map(([path, expiry]) => ({
      node,
      path,
      expires: new Date(Number(expiry)).toISOString(),
      daysLeft: daysUntil(expiry),
    })),
  );
  const silent = nodes.filter(({ reachable }) => !reachable).map(({ name }) => name);
  const message = "the node does not answer, so its certificates are as last seen";
  const unchecked = problem({ code: "unreachable", message, remedy: "Check again when it is back.", nodes: silent });
  const rows = certificates.map(({ node, path, expires, daysLeft }) => [
    node,
    path,
    expires.slice(0, 10),
    `${daysLeft}`,
  ]);
  report(flags, {
    text:
      rows.length > 0
        ? formatTable(["NODE", "CERTIFICATE", "EXPIRES", "DAYS"], rows)
        : "No node has certificates of a cluster.\n",
    json: { certificates },
    problems: [...nodes.flatMap(expiryProblems), ...(silent.length > 0 ? [unchecked] : [])],
  });
}

export async function renew(flags: CertsFlags): Promise<void> {
  const operation = { case: "renewCertificates", value: { plan: flags.plan } } as const;
  await withCoordinator(flags, (client) => startAndFollow(client, operation, flags));
}
