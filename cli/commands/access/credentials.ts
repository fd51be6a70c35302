import { isDeepStrictEqual } from "node:util";
import { type ConnectOptions, withCoordinator } from "../../../client/connect.ts";
import { KkError } from "../../../shared/errors.ts";
import { createPrivateFile } from "../../../shared/private-file.ts";
import { formatContext } from "../../../shared/tls/context-file.ts";
import { describeCertificate } from "../../../shared/tls/credentials.ts";
import { createRequest, generateKey } from "../../../shared/tls/issue.ts";
import { secondsOf } from "../../options.ts";

export interface IssueFlags extends ConnectOptions {
  readonly role: "viewer" | "planner" | "admin";
  readonly plan?: string[];
  readonly ttl: string;
  readonly out: string;
}

export async function issue(name: string, { role, plan, ttl, out, ...flags }: IssueFlags): Promise<void> {
  const plans = plan && [...new Set(plan)];
  const lifetimeSeconds = secondsOf("--ttl", ttl);
  const keyPem = generateKey();
  const context = await withCoordinator(flags, async ({ access, addresses, caPem }) => {
    if (addresses.length === 0) {
      const message = "the embedded coordinator serves only this user on this machine";
      throw new KkError({
        code: "usage",
        message,
        remedy: "Set up a standing one: see docs/guides/standing-coordinator.md.",
      });
    }
    const csrPem = await createRequest(keyPem);
    const { certificatePem } = await access.issueCredentials({ role, name, csrPem, lifetimeSeconds, plans });
    if (!isDeepStrictEqual(describeCertificate(certificatePem).identity?.plans, plans)) {
      const message = "the coordinator is of a release that cannot limit credentials to plans";
      throw new KkError({ code: "usage", message, remedy: "Upgrade the coordinator first." });
    }
    return { addresses, credentials: { caPem, certificatePem, keyPem } };
  });
  if (!(await createPrivateFile(out, formatContext(context)))) {
    throw new KkError({ code: "usage", message: `${out} exists`, remedy: "Name a new file." });
  }
  const limit = plans ? `, limited to ${plans.join(", ")}` : "";
  process.stdout.write(`Wrote ${role} credentials for ${name}${limit}. To use them: kkctl context add NAME ${out}\n`);
}

export async function revoke(name: string, flags: ConnectOptions): Promise<void> {
  await withCoordinator(flags, ({ access }) => access.revokeCredentials({ name }));
  process.stdout.write(`Credentials in the name of ${name} are refused from now on.\n`);
}
